"""Decoding in the background, a bounded distance ahead of the computation."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import torch

from zqba.datasets.collection import Images
from zqba.datasets.decoding import decode
from zqba.errors import InputError, Skipped
from zqba.images import Picture, Size
from zqba.journal import confirm
from zqba.progress import progress_bar

# A chunk ends at whichever comes first, so memory is level for images of any size.
CHUNK_IMAGES = 512
CHUNK_PIXELS = 2**22
SIZE_SAMPLE = 15


class Stream:
    """One pass over a set of images, in chunks. Unreadable ones gather in `skipped`."""

    def __init__(self, images: Images, activity: str = "", *, progress: bool = False) -> None:
        self.skipped: list[Skipped] = []
        self.images = images
        self._activity = activity
        self._progress = progress

    def __iter__(self) -> Iterator[list[Picture]]:
        bar = progress_bar(self._activity, len(self.images), visible=self._progress)
        with (
            bar as advance,
            closing(self._chunks(advance)) as chunks,
            ThreadPoolExecutor(1) as pool,
        ):
            upcoming = pool.submit(next, chunks, None)
            while chunk := upcoming.result():
                upcoming = pool.submit(next, chunks, None)
                digests = "".join(picture.digest for picture in chunk)
                confirm(f"{chunk[0].id} or an image after it", digests.encode())
                yield chunk
                advance(len(chunk))
        if len(self.skipped) == len(self.images):
            raise _nothing_readable(self.images, self.skipped[0])

    def _chunks(self, advance: Callable[[int], None]) -> Generator[list[Picture]]:
        chunk: list[Picture] = []
        pixels = 0
        for decoded in _decoded(self.images):
            if isinstance(decoded, Skipped):
                self.skipped.append(decoded)
                advance(1)
                continue
            chunk.append(decoded)
            pixels += decoded.raster.size // 3
            if len(chunk) == CHUNK_IMAGES or pixels >= CHUNK_PIXELS:
                yield chunk
                chunk, pixels = [], 0
        yield chunk


def readable_pictures(images: Images) -> Iterator[Picture]:
    """The images that can be read, for a look at a few. A later `Stream` reports the rest."""
    return (decoded for decoded in _decoded(images) if isinstance(decoded, Picture))


def first_picture(images: Images) -> Picture:
    first = next(readable_pictures(images), None) or next(_decoded(images))
    if isinstance(first, Skipped):
        raise _nothing_readable(images, first)
    return first


def sample_sizes(images: Images) -> list[Size]:
    """The sizes of a few images, which stand for the set."""
    pictures = readable_pictures(images.sample(SIZE_SAMPLE))
    sizes = [picture.raster.shape[:2] for picture in pictures]
    return sizes or [first_picture(images).raster.shape[:2]]


def _decoded(images: Images) -> Iterator[Picture | Skipped]:
    undecoded = images.read([entry.position for entry in images.entries])
    work = zip(images.entries, undecoded, strict=True)
    # More decoders than spare cores only take turns with the models, at a cost to both.
    workers = min(torch.get_num_threads() // 2, 8)
    if workers <= 1:
        yield from (decode(*item) for item in work)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Picture | Skipped]] = deque()
        for item in work:
            pending.append(pool.submit(decode, *item))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _nothing_readable(images: Images, first: Skipped) -> InputError:
    return InputError(f"No image in {images.name} can be used. {first.id}: {first.reason}.")

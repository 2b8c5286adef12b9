"""One pass over a set of images, in chunks, so that memory stays level."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property, partial
from statistics import median_low
from typing import Generic, NamedTuple, TypeVar

from zqba.allocator import release_gaps
from zqba.batching import usable_cores
from zqba.datasets.collection import Images
from zqba.datasets.reading import decoded, nothing_readable, sample_sizes
from zqba.errors import Skipped
from zqba.images import Entry, Picture
from zqba.journal import confirm
from zqba.progress import progress_bar

Outcome = TypeVar("Outcome")
Work = Callable[[Sequence[Picture]], Outcome]

# A shard is a fixed number of images, which hold about CHUNK_PIXELS if they are of the usual size.
# It is one chunk, or several where its images turn out far larger.
CHUNK_IMAGES, LEAST_SHARD_IMAGES = 512, 16
CHUNK_PIXELS = 2**22


class Chunk(NamedTuple, Generic[Outcome]):
    entries: Sequence[Entry]  # Of the images that could be read.
    digests: Sequence[str]
    skipped: Sequence[Skipped]
    outcome: Callable[[], Outcome]  # Of the work on them, which a resumed job need not ask for.


class Stream:
    """Unreadable images gather in `skipped`."""

    def __init__(self, images: Images, activity: str = "", *, progress: bool = False) -> None:
        self.skipped: list[Skipped] = []
        self.images = images
        self._activity = activity
        self._progress = progress

    def __iter__(self) -> Iterator[list[Picture]]:
        return (chunk.outcome() for chunk in self.map(list))

    def map(self, work: Work[Outcome]) -> Iterator[Chunk[Outcome]]:
        """The chunks in input order. `work` may get any of them, in any order, or one twice."""
        bar = progress_bar(self._activity, len(self.images), visible=self._progress)
        with bar as advance, closing(self._chunks(work)) as chunks:
            for chunk in chunks:
                self.skipped += chunk.skipped
                if chunk.entries:
                    digests = "".join(chunk.digests).encode()
                    confirm(f"{chunk.entries[0].id} or an image after it", digests)
                    yield chunk
                advance(len(chunk.entries) + len(chunk.skipped))
                release_gaps()
        if len(self.skipped) == len(self.images):
            raise nothing_readable(self.images, self.skipped[0])

    @cached_property
    def _shard_size(self) -> int:
        fitting = CHUNK_PIXELS // median_low(map(math.prod, sample_sizes(self.images)))
        return min(max(fitting, LEAST_SHARD_IMAGES), CHUNK_IMAGES)

    def _chunks(self, work: Work[Outcome]) -> Generator[Chunk[Outcome]]:
        return chunks_of(self.images, self._shard_size, work)


def chunks_of(images: Images, shard_size: int, work: Work[Outcome]) -> Generator[Chunk[Outcome]]:
    """Any run of whole shards is cut into the same chunks."""
    if shard_size == CHUNK_IMAGES:
        # Decoding thumbnails is mostly Python, where threads only get in each other's way.
        yield from _cut(images, shard_size, work, decoders=1)
        return
    # More decoders than spare cores only take turns with the models, at a cost to both.
    decoders = min(usable_cores() // 2, 8)
    with closing(_cut(images, shard_size, work, decoders)) as chunks, ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, chunks, None)
        while chunk := upcoming.result():
            upcoming = pool.submit(next, chunks, None)
            yield chunk


def _cut(
    images: Images, shard_size: int, work: Work[Outcome], decoders: int
) -> Generator[Chunk[Outcome]]:
    entries, pictures, skipped, pixels = [], [], [], 0
    read = zip(images.entries, decoded(images, decoders), strict=True)
    for count, (entry, found) in enumerate(read, 1):
        if isinstance(found, Skipped):
            skipped.append(found)
        else:
            entries.append(entry)
            pictures.append(found)
            pixels += found.raster.size // 3
        if count % shard_size == 0 or count == len(images) or pixels >= 2 * CHUNK_PIXELS:
            digests = [picture.digest for picture in pictures]
            yield Chunk(entries, digests, skipped, partial(work, pictures))
            entries, pictures, skipped, pixels = [], [], [], 0

"""From a listing of images to their pixels."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from statistics import median_low

from zqba.datasets.collection import Images
from zqba.datasets.decoding import decode
from zqba.errors import InputError, Skipped
from zqba.images import Picture, Size

SIZE_SAMPLE = 15


def readable_pictures(images: Images) -> Iterator[Picture]:
    """The images that can be read, for a look at a few. A later `Stream` reports the rest."""
    return (found for found in decoded(images) if isinstance(found, Picture))


def first_picture(images: Images) -> Picture:
    first = next(readable_pictures(images), None) or next(decoded(images))
    if isinstance(first, Skipped):
        raise nothing_readable(images, first)
    return first


def sample_sizes(images: Images) -> list[Size]:
    """The sizes of a few images, which stand for the set."""
    pictures = readable_pictures(images.sample(SIZE_SAMPLE))
    sizes = [picture.raster.shape[:2] for picture in pictures]
    return sizes or [first_picture(images).raster.shape[:2]]


def usual_side(images: Images) -> int:
    """The median short side."""
    return median_low(map(min, sample_sizes(images)))


def decoded(images: Images, workers: int = 1) -> Iterator[Picture | Skipped]:
    undecoded = images.read([entry.position for entry in images.entries])
    work = zip(images.entries, undecoded, strict=True)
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


def nothing_readable(images: Images, first: Skipped) -> InputError:
    return InputError(f"No image in {images.name} can be used. {first.id}: {first.reason}.")

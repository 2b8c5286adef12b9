"""From a listing of images to their pixels."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from statistics import median_low

from zqba.core.errors import InputError, Skipped
from zqba.core.images import Picture, Size
from zqba.data.collection import Images, Undecoded, Unreadable
from zqba.data.decoding import Decoded, decode
from zqba.data.sample_range import is_dim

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
    """Yields the picture of each entry, in order, or the reason why there is none."""
    for entry, found in zip(images.entries, _decode_all(images, workers), strict=True):
        if isinstance(found, Unreadable):
            yield Skipped(entry.id, found.reason)
            continue
        if is_dim(found.peak):
            images.require_full_range()
        yield Picture(entry.id, entry.label, found.raster, found.colour_profile)


def _decode_all(images: Images, workers: int) -> Iterator[Decoded | Unreadable]:
    if workers <= 1:
        yield from (decode(undecoded, images.bits) for undecoded in _undecoded(images))
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Decoded | Unreadable]] = deque()
        for undecoded in _undecoded(images):
            pending.append(pool.submit(decode, undecoded, images.bits))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _undecoded(images: Images) -> Iterator[Undecoded]:
    usable = images.read([entry.position for entry in images.usable_entries()])
    for entry in images.entries:
        reason = images.unreadable.get(entry.position)
        yield next(usable) if reason is None else Unreadable(reason)


def nothing_readable(images: Images, first: Skipped) -> InputError:
    return InputError(f"No image in {images.name} can be used. {first.id}: {first.reason}.")

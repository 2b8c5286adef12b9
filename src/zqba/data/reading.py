"""From a listing of images to their pixels."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from statistics import median_low

from zqba.core.errors import InputError, Skipped
from zqba.core.images import Picture, Size
from zqba.data.collection import Images, Undecoded, Unreadable
from zqba.data.decoding import Decoded, decode, jpeg_size, peak_of

SIZE_SAMPLE, DEPTH_SAMPLE = 15, 32
DIM_PEAKS = range(1, 2**14)  # These would fit in 14 bits. A black image is black at any depth.


def readable_pictures(images: Images) -> Iterator[Picture]:
    """Yields the images that can be read, for a look at a few. A `Stream` reports the others."""
    return (found for found in decoded(images) if isinstance(found, Picture))


def first_picture(images: Images) -> Picture:
    """Returns the first image that can be read, and refuses a set that has none."""
    first = next(readable_pictures(images), None) or next(decoded(images))
    if isinstance(first, Skipped):
        raise nothing_readable(images, first)
    return first


def sample_sizes(images: Images) -> list[Size]:
    """Returns the sizes of a few images, which stand for the set."""
    sample = images.sample(SIZE_SAMPLE)
    # To decode fifteen large photos would add seconds to a job's start.
    in_headers = list(takewhile(bool, map(jpeg_size, _undecoded(sample))))
    rest = replace(sample, entries=sample.entries[len(in_headers) :])
    sizes = [*filter(None, in_headers), *(p.raster.shape[:2] for p in readable_pictures(rest))]
    return sizes or [first_picture(images).raster.shape[:2]]


def usual_side(images: Images) -> int:
    """Estimates the median short side of the images."""
    return median_low(map(min, sample_sizes(images)))


def decoded(images: Images, workers: int = 1) -> Iterator[Picture | Skipped]:
    """Yields the picture of each entry, in order, or the reason why there is none."""
    for entry, found in zip(images.entries, _decode_all(images, workers), strict=True):
        if isinstance(found, Unreadable):
            yield Skipped(entry.id, str(found))
            continue
        if found.peak in DIM_PEAKS:
            images.check_depth()
        yield Picture(entry.id, entry.label, found.raster, found.colour_profile, found.samples)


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


@dataclass
class DepthCheck:
    """Refuses a set whose 16-bit files hold 14 bits or fewer, and would be read as nearly black.

    It is called only when a dim file turns up, and decides once for the whole set.
    """

    images: Images
    has_passed: bool = False

    def __call__(self) -> None:
        images = self.images
        # TIFF can declare any depth, and a single dark image is too little reason to doubt it.
        is_one_tiff = len(images) == 1 and images.entries[0].id.lower().endswith((".tif", ".tiff"))
        if self.has_passed or is_one_tiff:
            return
        peaks = dict(_peaks(images.sample(DEPTH_SAMPLE)))
        if len(peaks) < DEPTH_SAMPLE / 2:  # They are few among 8-bit files, so look for them.
            peaks |= islice(_peaks(images), DEPTH_SAMPLE)
        dim = {image_id: peak for image_id, peak in peaks.items() if peak in DIM_PEAKS}
        if 2 * len(dim) > len(peaks):
            bits = max(8, (max(dim.values()).bit_length() + 1) // 2 * 2)
            raise InputError(
                f"The 16-bit images in {images.name}, such as {next(iter(dim))}, seem to use "
                f"only {bits} bits, and would be read as dark or black. Say how many bits the "
                f"data has with --bits {bits}, or pass --bits 16 if the images are that dark."
            )
        self.has_passed = True


def _peaks(images: Images) -> Iterator[tuple[str, int]]:
    peaks = zip(images.entries, map(peak_of, _undecoded(images)), strict=True)
    return ((entry.id, peak) for entry, peak in peaks if peak)

"""Noticing 10, 12 or 14 bits of data in 16-bit files, which would be read as nearly black."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from zqba.core.errors import InputError
from zqba.data.bit_depth import is_deep
from zqba.data.collection import Images, Undecoded, Unreadable
from zqba.data.decoding import Decoded, decode, open_image

FILES_TO_JUDGE_BY = 32


def is_dim(peak: int | None) -> bool:
    """Whether a 16-bit image would fit in 14 bits. A black one is black at any depth."""
    return peak is not None and 0 < peak < 2**14


class FullRangeCheck:
    """Decides once, for a whole set, whether its 16-bit files use the full range.

    It is called only when a dim file turns up, so other sets pay nothing for it.
    """

    def __init__(self, images: Images) -> None:
        self._images, self._has_passed = images, False

    def __call__(self) -> None:
        if self._has_passed or _is_one_tiff(self._images):
            return
        peaks = dict(_peaks(self._images.sample(FILES_TO_JUDGE_BY)))
        if len(peaks) < FILES_TO_JUDGE_BY / 2:  # They are few among 8-bit files, so look for them.
            peaks |= islice(_peaks(self._images), FILES_TO_JUDGE_BY)
        dim = {image_id: peak for image_id, peak in peaks.items() if is_dim(peak)}
        if 2 * len(dim) > len(peaks):
            bits = max(8, (max(dim.values()).bit_length() + 1) // 2 * 2)
            raise InputError(
                f"The 16-bit images in {self._images.name}, such as {next(iter(dim))}, seem to use "
                f"only {bits} bits, and would be read as dark or black. Say how many bits the "
                f"data has with --bits {bits}, or pass --bits 16 if the images are that dark."
            )
        self._has_passed = True


def _is_one_tiff(images: Images) -> bool:
    """TIFF can declare any depth, and a single dark image is too little reason to doubt it."""
    return len(images) == 1 and images.entries[0].id.lower().endswith((".tif", ".tiff"))


def _peaks(images: Images) -> Iterator[tuple[str, int]]:
    entries = images.usable_entries()
    for entry, undecoded in zip(entries, images.read([e.position for e in entries]), strict=True):
        found = decode(undecoded, None) if _has_deep_header(undecoded) else None
        if isinstance(found, Decoded) and found.peak:
            yield entry.id, found.peak


def _has_deep_header(undecoded: Undecoded) -> bool:
    if not isinstance(undecoded, Unreadable):
        # A damaged file is reported when the job reaches it.
        with suppress(Exception), open_image(undecoded) as image:
            return is_deep(image)
    return False

"""Files with more than 8 bits, several images or damaged EXIF."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import pillow_heif
import pytest
import tifffile
from support import pictures, textured

from zqba import InputError
from zqba.data import Stream, open_images

COLOUR = textured(np.random.default_rng(0), 16, 20)
GREY = COLOUR[..., 0]


def deep(levels, bits):
    return np.rint(levels * ((2**bits - 1) / 255)).astype(np.uint16)


def write_png(path, samples, significant_bits=None):
    """Pillow cannot write 16-bit colour."""

    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    height, width, channels = np.atleast_3d(samples).shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0))
        + (chunk(b"sBIT", bytes([significant_bits] * channels)) if significant_bits else b"")
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def write_ppm(path, samples, maxval=65535):
    header = f"P{5 if samples.ndim == 2 else 6} 20 16 {maxval}\n"
    path.write_bytes(header.encode() + samples.astype(">u2").tobytes())


def assert_shows(source, levels, within=0, **options):
    (picture,) = pictures(source, **options)
    assert picture.raster.shape[:2] == levels.shape[:2]
    assert np.abs(picture.raster.astype(int) - np.atleast_3d(levels)).max() <= within


@pytest.mark.parametrize("levels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    "write",
    [
        lambda path, levels: write_png(path, deep(levels, 16)),
        lambda path, levels: write_png(path, deep(levels, 12) << 4, significant_bits=12),
        lambda path, levels: write_png(path, deep(levels, 12), significant_bits=12),
        lambda path, levels: write_ppm(path, deep(levels, 12), maxval=4095),
        lambda path, levels: tifffile.imwrite(
            path, deep(levels, 12), extratags=[(281, "H", 1, 4095)]
        ),
    ],
)
def test_a_declared_depth_is_used_whatever_bits_says(tmp_path, write, levels):
    write(tmp_path / "a", levels)
    assert_shows(tmp_path / "a", levels, within=1)
    assert_shows(tmp_path / "a", levels, within=1, bits=16)


def test_a_dark_png_that_was_scaled_as_its_sbit_asks_stays_dark(tmp_path):
    write_png(tmp_path / "a.png", deep(GREY // 20, 12) << 4, significant_bits=12)
    assert_shows(tmp_path / "a.png", GREY // 20)


def test_a_tiff_of_packed_twelve_bit_samples_is_scaled_by_them(tmp_path):
    bits = np.unpackbits(deep(GREY, 12).astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 4:]
    tifffile.imwrite(path := tmp_path / "a.tif", np.zeros_like(GREY, np.uint16))
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(12)
        file.filehandle.seek(file.pages[0].dataoffsets[0])
        file.filehandle.write(np.packbits(bits).tobytes())
    assert_shows(path, GREY)


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
@pytest.mark.parametrize("samples", [GREY, deep(GREY, 16), GREY / np.float32(255)])
def test_white_is_zero_is_not_inverted(tmp_path, samples, options):
    if samples.dtype == np.float32:
        options = {}  # Pillow does not read every such file.
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="miniswhite", **options)
    assert_shows(tmp_path / "a.tif", 255 - GREY)


@pytest.mark.parametrize("levels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [8, 12, 14])
@pytest.mark.parametrize(
    "write",
    [
        write_png,
        write_ppm,
        tifffile.imwrite,
        lambda path, samples: tifffile.imwrite(path, samples, byteorder=">", compression="zlib"),
    ],
)
def test_an_undeclared_depth_is_asked_for(tmp_path, write, bits, levels):
    write(tmp_path / "a", deep(levels, bits))
    with pytest.raises(InputError, match=f"--bits {bits},"):
        pictures(tmp_path)
    assert_shows(tmp_path, levels, bits=bits)
    assert pictures(tmp_path, bits=16)[0].raster.max() <= 64


@pytest.mark.parametrize("levels", [GREY, COLOUR], ids=["grey", "colour"])
def test_alpha_survives_another_depth(tmp_path, levels):
    alpha = np.full(GREY.shape, 65535, np.uint16)
    alpha[0] = 0
    write_png(tmp_path / "a.png", np.dstack([deep(levels, 12), alpha]))
    assert_shows(tmp_path, np.concatenate([np.full_like(levels[:1], 255), levels[1:]]), bits=12)


def test_the_depth_is_decided_for_the_whole_set(tmp_path):
    write_png(tmp_path / "a.png", deep(GREY, 12))
    for number in range(80):
        PIL.Image.fromarray(GREY).save(tmp_path / f"plain {number}.png")
    with pytest.raises(InputError, match=r"a\.png.*--bits"):
        pictures(tmp_path)
    for name in "yz":
        write_png(tmp_path / f"{name}.png", deep(GREY, 16))
    assert pictures(tmp_path, limit=1)[0].raster.max() < 16
    stream = Stream(open_images(tmp_path, bits=12))
    assert all(np.array_equal(p.raster[..., 0], GREY) for chunk in stream for p in chunk)
    assert ["0..4095" in skipped.reason for skipped in stream.skipped] == [True, True]


def test_a_sixteen_bit_image_in_memory_is_asked_about_too():
    with pytest.raises(InputError, match="--bits 12"):
        pictures(PIL.Image.fromarray(deep(GREY, 12)))


def test_a_heif_is_read_at_its_primary_image(tmp_path):
    file = pillow_heif.from_pillow(PIL.Image.new("RGB", (32, 32)))
    file.add_from_pillow(PIL.Image.fromarray(COLOUR))
    file.save(tmp_path / "a.heic", primary_index=1, quality=-1, chroma=444)
    assert_shows(tmp_path, COLOUR, within=3)


@pytest.mark.parametrize("twelve_bits", [False, True])
@pytest.mark.parametrize(("mode", "levels"), [("I;16", GREY // 8), ("RGB;16", COLOUR)])
def test_a_deep_heif_is_scaled_by_its_depth(tmp_path, monkeypatch, mode, levels, twelve_bits):
    monkeypatch.setattr(pillow_heif.options, "SAVE_HDR_TO_12_BIT", twelve_bits)
    file = pillow_heif.from_bytes(mode, (20, 16), deep(levels, 16).tobytes())
    file.save(tmp_path / "a.heic", quality=-1, chroma=444)
    assert_shows(tmp_path, levels, within=3, bits=12)


def exif_with(*tags):
    fields = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + fields + bytes(4)


TURNED = 0x0112, 3, 1, b"\6"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (b"Exif\0\0no TIFF header", 0),
        (b"Exif\0\0II*\0", 0),
        (exif_with((0x0112, 2, 4, b"top")), 0),
        (exif_with(TURNED, (0x011A, 2, 4, b"abc")), -1),
        (exif_with(TURNED, (0x011A, 5, 0, b"")), -1),
        (exif_with(TURNED, (0x011A, 5, 1, b"\xff\xff")), -1),
        (exif_with(TURNED, (0x8769, 4, 1, b"\xff\xff")), -1),
    ],
)
def test_damaged_exif_does_not_lose_the_photo(tmp_path, kind, exif, turns):
    PIL.Image.fromarray(COLOUR).save(clean := io.BytesIO(), kind)
    PIL.Image.fromarray(COLOUR).save(tmp_path / "a", kind, exif=exif)
    assert_shows(tmp_path, np.rot90(np.asarray(PIL.Image.open(clean)), turns))


def test_an_avif_with_damaged_exif_is_still_upright(tmp_path):
    exif = exif_with(TURNED, (0x010F, 2, 4, b"abc"))
    PIL.Image.fromarray(COLOUR).save(clean := io.BytesIO(), "AVIF", exif=exif)
    damaged = clean.getvalue().replace(b"II*\0", b"????")
    assert damaged != clean.getvalue()
    (tmp_path / "a.avif").write_bytes(damaged)
    assert_shows(tmp_path, np.rot90(np.asarray(PIL.Image.open(clean)), -1))

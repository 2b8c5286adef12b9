"""An attacked image is of the same kind as the clean one. OpenCV is the independent reader."""

import cv2
import numpy as np
import PIL.Image
import pytest
import tifffile
from skimage.metrics import structural_similarity
from support import largest_change, pictures, textured

import zqba
from zqba.core.images import Picture
from zqba.core.samples import Samples, rounded_levels
from zqba.data.decoding import decode
from zqba.data.encoding import encode_png

SIZE = 40, 56


def planes_of(colours, has_alpha, white=255, size=SIZE):
    random = np.random.default_rng(3)
    colour = textured(random, *size)[..., :colours] + random.uniform(-0.5, 0.5, (*size, colours))
    # A third is clear, a third fades in, and a third is opaque.
    alpha = np.broadcast_to(np.linspace(-255, 510, size[1])[:, None], (*size, 1))
    planes = np.dstack([colour, alpha][: 1 + has_alpha]).clip(0, 255) * white / 255
    return np.rint(planes).astype(np.uint8 if white == 255 else np.uint16)


def read(path):
    planes = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
    return planes[..., [2, 1, 0, 3][: planes.shape[2]]] if planes.shape[2] > 2 else planes


def attacked_file(folder, **options):
    (image,) = zqba.perturb(folder / "in", output=folder / "out", **options).images
    (in_memory,) = zqba.perturb(folder / "in", **options).images
    assert np.array_equal(image.pixels, in_memory.pixels)  # What is saved is what is scored.
    return image.path


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path


@pytest.mark.parametrize("size", [SIZE, (300, 420)])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_an_eight_bit_file_keeps_its_channels_and_its_alpha(folder, mode, size):
    colours = len(mode.removesuffix("A"))
    clean = planes_of(colours, "A" in mode, size=size)
    PIL.Image.fromarray(clean.squeeze()).save(folder / "in" / "a.png")
    with PIL.Image.open(attacked_file(folder)) as image:
        assert image.mode == mode
        attacked = np.atleast_3d(image)
    assert np.array_equal(attacked[..., colours:], clean[..., colours:])
    assert 3 < largest_change(clean, attacked) <= 16
    if "A" in mode:
        assert np.array_equal(attacked[clean[..., -1] == 0], clean[clean[..., -1] == 0])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("colours", "has_alpha"), [(1, False), (3, False), (3, True)])
@pytest.mark.parametrize("bits", [12, 15, 16])
def test_a_sixteen_bit_file_keeps_its_depth_and_its_range(folder, colours, has_alpha, bits, suffix):
    clean = planes_of(colours, has_alpha, white := 2**bits - 1)
    path = folder / "in" / f"a{suffix}"
    if suffix == ".tif":
        extra = {"extrasamples": ["unassalpha"]} if has_alpha else {}
        tifffile.imwrite(path, clean.squeeze(), **extra)
    else:
        cv2.imwrite(str(path), clean[..., [2, 1, 0, 3][: clean.shape[2]]] if colours > 1 else clean)
    attacked = read(attacked_file(folder, bits=bits))
    assert (attacked.dtype, attacked.shape) == (np.uint16, clean.shape)
    assert np.array_equal(attacked[..., colours:], clean[..., colours:])
    assert attacked.max() <= white
    assert 3 * white / 255 < largest_change(clean, attacked) <= np.ceil(16 * white / 255)
    assert len(np.unique(attacked)) > 256
    if not has_alpha:
        options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
        assert structural_similarity(clean, attacked, data_range=white, **options) >= 0.95


@pytest.mark.parametrize("white", [255, 1023, 65535])
@pytest.mark.parametrize("colours", [1, 3])
def test_any_view_that_the_alpha_allows_can_be_saved(white, colours):
    random, kind = np.random.default_rng(white), np.uint8 if white == 255 else np.uint16
    first, second = random.integers(white + 1, size=(2, 64, 64, colours), dtype=kind)
    alpha = random.integers(white + 1, size=(64, 64, 1), dtype=kind)
    clean, wanted = (Samples(colour, alpha, rounded_levels(white)) for colour in (first, second))
    png = encode_png(Picture("", None, clean.raster(), samples=clean), wanted.raster())
    read_again = decode(png, 16 if white == 65535 else None)
    # Full 16-bit colour is read by its high byte, which this view was not made with.
    assert largest_change(read_again.raster, wanted.raster()) <= (2 if white == 65535 else 0)
    assert np.array_equal(read_again.samples.alpha, alpha)


def test_deep_files_of_other_kinds_read_back_as_they_were_scored(folder):
    colour, grey = planes_of(3, False, 65535), planes_of(1, False, 65535)[..., 0]
    cv2.imwrite(str(folder / "in" / "a.ppm"), colour)
    PIL.Image.fromarray(grey).save(folder / "in" / "b.png", transparency=int(grey[0, 0]))
    tifffile.imwrite(folder / "in" / "c.tif", np.float32(grey / 65535))
    saved, scored = (zqba.perturb(folder / "in", output=o).images for o in (folder / "out", None))
    for image, in_memory in zip(saved, scored, strict=True):
        assert read(image.path).dtype == np.uint16
        assert np.array_equal(image.pixels, in_memory.pixels)


def test_a_rotated_grey_photo_is_saved_upright(folder):
    (exif := PIL.Image.Exif())[PIL.ExifTags.Base.Orientation] = 6
    PIL.Image.fromarray(planes_of(1, False)[..., 0]).save(folder / "in" / "a.jpg", exif=exif)
    attacked, clean = read(attacked_file(folder)), cv2.imread(str(folder / "in" / "a.jpg"))
    assert attacked.shape == (*SIZE[::-1], 1)
    assert largest_change(clean, attacked) <= 16


@pytest.mark.parametrize("attack", ["learned", "noise", "checkerboard", "zqba", "refined"])
def test_grey_stays_grey_beside_colour_in_every_attack(attack, net, data, guided_bank):
    rasters = [data[0][0], data[0][1][..., [0, 0, 0]], data[0][2]]
    options = {"zqba": {"bank": guided_bank}, "refined": {"surrogate": net}}.get(attack, {})
    attacked = zqba.perturb(rasters, attack=attack, **options).images
    assert [bool(np.ptp(image.pixels, axis=2).any()) for image in attacked] == [True, False, True]
    assert attacked[1].linf > 1


@pytest.mark.parametrize("attack", ["square", "zoo"])
def test_a_query_attack_shows_the_target_only_grey(attack, net, data):
    tints = []

    def target(images):
        if len(images) > 2:  # Smaller batches are the test pictures that identify a model.
            tints.append(bool((images != images[:, :1]).any()))
        return net(images)

    rasters = [raster[..., [0, 0, 0]] for raster in data[0][:3]]
    run = zqba.evaluate(rasters, target, attack=attack, queries=30, controls=False, checks=False)
    assert run.results[0].linf_max > 0
    assert set(tints) == {False}


def test_the_authors_arithmetic_may_still_tint_a_grey_file(folder, guided_bank):
    PIL.Image.fromarray(planes_of(1, False)[..., 0]).save(folder / "in" / "a.png")
    assert read(attacked_file(folder, bank=guided_bank, attack="zqba-released")).shape[2] == 3


def test_a_stopped_job_tells_files_apart_that_look_the_same(folder):
    grey = PIL.Image.fromarray(planes_of(1, False)[..., 0])
    for mode in ("L", "LA", "RGB"):
        grey.convert(mode).save(folder / "in" / f"{mode}.png")
    found = pictures(folder / "in")
    assert len({picture.digest for picture in found}) == 1
    assert len({picture.contents for picture in found}) == 3

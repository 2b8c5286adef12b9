"""What a run says about visibility, and the floor on it, as the authors' package measures them."""

import io
import json

import numpy as np
import PIL.Image
import pytest
import torch
from support import read_pngs, textured

import zqba
from zqba.budget.visibility.metric import new_metric

QUICK = {"attack": "learned", "progress": False}


def plain_jod(clean, attacked):
    enlarged = (PIL.Image.fromarray(image).resize((256, 256)) for image in (attacked, clean))
    with torch.no_grad():
        return float(new_metric().predict(*map(np.array, enlarged), dim_order="HWC")[0])


def test_a_run_measures_a_sample_whatever_the_order_of_the_images(project, net):
    files = sorted(project.glob("images/*/*"))
    run, backwards = (zqba.evaluate(listed, net, **QUICK) for listed in (files, files[::-1]))
    learned, clean = run.results[0], read_pngs("images")
    attacked = {image.id: image.pixels for image in zqba.perturb(files).images}
    measured = run.rows_of(learned).to_pandas().dropna(subset="jod")
    expected = [plain_jod(clean[image], attacked[image]) for image in measured.image]
    assert 0 < learned.jod_images == len(expected) < learned.images
    assert list(measured.jod) == pytest.approx(expected, abs=1e-3)
    assert learned.jod_mean == pytest.approx(np.mean(expected), abs=1e-3)
    assert learned.jod_min == pytest.approx(min(expected), abs=1e-3)
    assert backwards.results[0].jod_mean == pytest.approx(learned.jod_mean)


def test_the_jpeg_that_a_run_names_is_about_as_visible(net, tmp_path, run_command):
    raster = textured(np.random.default_rng(0), 256, 256)[..., [0, 0, 0]]
    run = zqba.evaluate([raster], net, min_jod=9.7, checks=False, output=tmp_path / "r", **QUICK)
    learned = run.results[0]

    def as_jpeg(quality):
        PIL.Image.fromarray(raster).save(file := io.BytesIO(), "JPEG", quality=quality)
        return plain_jod(raster, np.asarray(PIL.Image.open(file)))

    quality = learned.jpeg_quality
    assert as_jpeg(quality - 10) < learned.jod_mean < as_jpeg(quality + 10)
    words = f"about as visible as saving such an image as a JPEG of quality {quality} "
    assert words in run_command(f"report {tmp_path / 'r'}").output
    assert words in (tmp_path / "r/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "floor"), [("--budget invisible", 9.8), ("--budget invisible --min-jod 9.5", 9.5)]
)
def test_the_floor_holds_on_every_saved_image(project, run_command, options, floor):
    run_command(f"perturb images --limit 3 {options} -o out")
    clean, listed = read_pngs("images"), json.loads((project / "out/manifest.json").read_text())
    scores = [plain_jod(clean[name], attacked) for name, attacked in read_pngs("out").items()]
    assert floor <= min(scores) < floor + 0.1
    assert [image["jod"] for image in listed["images"]] == pytest.approx(scores, abs=1e-3)
    assert listed["attack"]["min_jod"] == floor


def test_a_sweep_under_a_floor_on_jod_varies_that_floor(project, run_command):
    command = "evaluate images --target models.py:target --attack learned --no-controls --limit 2"
    assert "by JOD floor" in run_command(f"{command} --min-jod 9.6 --sweep -o run").output
    run = zqba.load_run("run")
    assert list(run.sweep) == [9.9, 9.8, 9.7, 9.6, 9.5, 9.25, 9.0]
    for floor, (result,) in run.sweep.items():
        assert result.jod_min >= floor
        assert result.jod_images == 2
    assert run.sweep[9.0][0].jod_mean < run.sweep[9.9][0].jod_mean
    assert json.loads((project / "run/summary.json").read_text())["sweep"][0]["min_jod"] == 9.9
    assert "JOD of at least 9.6" in (project / "run/report.html").read_text()

    run_command(f"{command} -o unbounded")
    assert "differ in min_jod" in zqba.report("run", "unbounded").obstacles[0]


def test_a_floor_changes_refined_only_on_the_images_where_it_binds(net, data):
    def attacked(**options):
        return zqba.perturb(data[0][:4], min_jod=options.pop("min_jod", 0), **options).images

    free, scores = attacked(surrogate=net, min_jod=None), [image.jod for image in attacked()]
    for floor in (0, np.median(scores)):
        held = attacked(surrogate=net, min_jod=floor)
        for before, after, score in zip(free, held, scores, strict=True):
            clean = data[0][int(before.id)].astype(int)
            same_way = ((before.pixels - clean) * (after.pixels - clean) >= 0).mean()
            assert (same_way > 0.99) == (score >= floor)


@pytest.mark.parametrize("options", [{"min_jod": 11}, {"min_jod": -1}, {"budget": "faint"}])
def test_a_wrong_floor_is_refused(data, options):
    with pytest.raises(zqba.InputError, match=r"--min-jod|--budget"):
        zqba.perturb(data[0], **options)

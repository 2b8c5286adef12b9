import hashlib
import io
import json
import os
import shlex
import shutil

import numpy as np
import PIL.Image
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

import zqba
from zqba.evaluation.reports.findings import TargetSection

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def run(project, run_command):
    for path in list(project.glob("images/*/*")):
        path.rename(path.with_stem(f"{HOSTILE}{path.stem}"))
    (project / "names.txt").write_text("\n".join(f"<script>{n}()</script>" for n in "abc"))
    options = "--min-ssim 0.9 --steps 2 --sweep --defence blur:0.3 --surrogate models.py:surrogate"
    run_command(f"evaluate images --target models.py:target,classes=names.txt {options} -o run")
    return zqba.load_run("run")


@pytest.fixture
def browser(tmp_path):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = "background-networking", "component-update", "sync", "quic", "gpu"
    flags = ["--headless", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *(f"--disable-{name}" for name in quiet)]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_the_page_works_offline_at_laptop_and_phone_widths(run, project, browser):
    page = (project / "run/report.html").as_uri()
    for width in (1366, 375):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get(page)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = {request["request"]["url"] for request in sent if request["documentURL"] == page}
    assert {url for url in urls if not url.startswith("data:")} == {page}

    text = browser.find_element(By.TAG_NAME, "body").text
    assert HOSTILE in text
    assert "<script>a()</script>" in text
    assert not browser.find_elements(By.TAG_NAME, "script")
    pictures = browser.find_elements(By.TAG_NAME, "img")
    assert {picture.get_property("naturalWidth") for picture in pictures} == {3 * 24}
    assert len(browser.find_elements(By.TAG_NAME, "polyline")) == 2 * 4

    strongest = min(run.results[:2], key=lambda result: result.accuracy)
    answer = browser.find_element(By.CLASS_NAME, "answer").text
    for figure in (strongest.accuracy, *strongest.success_interval, run.results[2].accuracy):
        assert f"{figure:.1%}" in answer


def test_the_page_is_rebuilt_from_the_run_and_its_command_repeats_it(run, project, run_command):
    page = (project / "run/report.html").read_text()
    (project / "run/report.html").unlink()
    run_command("report run")
    assert (project / "run/report.html").read_text() == page
    command = shlex.split(page.partition("<pre>zqba")[2].partition("</pre>")[0])
    run_command([*command[:-1], "again"])
    assert (project / "again/report.html").read_text() == page


def test_the_gallery_and_the_weakest_classes_follow_their_rules(project, monkeypatch):
    monkeypatch.setattr("zqba.data.streaming.CHUNK_IMAGES", 10)
    options = {"attack": "noise", "min_ssim": 0.6, "max_linf": 60}
    run = zqba.evaluate("images", "models.py:target", controls=False, **options)
    rows = run.rows.to_pandas()
    flipped = rows.query("clean_prediction == label != prediction")
    expected = sorted(flipped["image"], key=lambda name: hashlib.sha256(name.encode()).digest())
    assert [example.image for example in run.gallery] == expected[:4] != expected

    attacked = {image.id: image.pixels for image in zqba.perturb("images", **options).images}
    example = run.gallery[0]
    clean, after, _ = np.hsplit(np.asarray(PIL.Image.open(io.BytesIO(example.strip))), 3)
    assert np.array_equal(clean, PIL.Image.open(project / "images" / example.image))
    assert np.array_equal(after, attacked[example.image])

    weakest = next(TargetSection(run, run.results).weakest_classes())
    by_class = rows.eval("label == prediction").groupby(rows["label"]).mean()
    assert by_class[int(weakest["Class"])] == by_class.min()
    assert weakest["Attacked"] == f"{by_class.min():.1%}"

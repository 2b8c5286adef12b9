"""The pages in a real browser. All these tests share one browser and one pair of runs."""

import copy
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait
from support import STORED, write_class_folders

import zqba
from zqba.evaluation.reports import image_list

HOSTILE = "<img src=x onerror=alert(1)><!--<script>"
CLASSES = ["</script><script>a()</script>", "shirt, long sleeve", "__proto__"]
BUDGET = {"min_ssim": 0.6, "max_linf": 40}
OPTIONS = {"attack": "learned", "defence": "blur:0.3", "checks": False, **BUDGET}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, data, net, other_net):
    """Has `images`, and the runs `old` and `new`. The new model is often wrong when clean."""
    folder = tmp_path_factory.mktemp("pages")
    write_class_folders(folder / "images", *data)
    for path in list(folder.glob("images/*/*")):
        path.rename(path.with_stem(f"{HOSTILE}{path.stem}"))
    biased = copy.deepcopy(net)
    biased.head.bias.data[1] += 12
    for name, network in {"old": other_net, "new": biased}.items():
        model = zqba.Model(network, classes=CLASSES, name=f"{HOSTILE}{name}")
        zqba.evaluate(
            folder / "images", model, output=folder / name, sweep=name == "old", **OPTIONS
        )
    return folder


@pytest.fixture(scope="module")
def chrome(tmp_path_factory):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = "background-networking", "component-update", "sync", "quic", "gpu"
    flags = ["--headless", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    flags += [f"--disable-{name}" for name in quiet]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


class Page:
    def __init__(self, chrome):
        self.chrome = chrome

    def open(self, path, width=1200, media="screen", scheme="light"):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        emulate = self.chrome.execute_cdp_cmd
        emulate("Emulation.setDeviceMetricsOverride", screen)
        emulate("Emulation.setEmulatedMedia", {"media": media, "features": features})
        self.chrome.get(path.as_uri())

    def __getitem__(self, selector):
        return self.chrome.find_element(By.CSS_SELECTOR, selector)

    def choose(self, **values):
        for name, value in values.items():
            selector = "#class" if name == "Class" else f"[name='{name.replace('_', ' ')}']"
            Select(self[selector]).select_by_value(value)

    def press(self, *keys):
        ActionChains(self.chrome).send_keys(*keys).perform()

    def wait_for(self, selector, words):
        WebDriverWait(self.chrome, 30, 0.02).until(lambda _: words in self[selector].text)

    def cards(self):
        """Returns the lines of the cards on every page of the list, by their images' names."""
        script = """
            const cards = [];
            for (let before; before !== (before = count.textContent); later.click())
                for (const card of document.querySelectorAll(".card"))
                    cards.push([...card.querySelectorAll("b, span")].map(e => e.textContent));
            return cards;"""
        return {name: lines for *lines, name in self.chrome.execute_script(script)}

    def viewed_pixels(self):
        script = """
            const canvas = document.querySelector("#stage canvas");
            return [...canvas.getContext("2d").getImageData(0, 0, 24, 24).data];"""
        return np.reshape(self.chrome.execute_script(script), (24, 24, 4))[..., :3]


@pytest.fixture
def page(chrome):
    yield Page(chrome)
    assert [entry for entry in chrome.get_log("browser") if entry["level"] == "SEVERE"] == []


def undefended_rows(run):
    rows = zqba.load_run(run).rows.to_pandas()
    return rows[~rows.target.str.contains("blur")]


def test_the_page_is_offline_and_keeps_names_as_text(folder, page):
    page.open(path := folder / "old/report.html")
    events = [json.loads(e["message"])["message"] for e in page.chrome.get_log("performance")]
    sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = {
        request["request"]["url"] for request in sent if request["documentURL"] == path.as_uri()
    }
    assert {url for url in urls if not url.startswith("data:")} == {path.as_uri()}
    assert all(name in page["body"].text for name in (HOSTILE, *CLASSES))
    assert len(page.chrome.find_elements(By.TAG_NAME, "script")) == 2
    assert len(page.chrome.find_elements(By.TAG_NAME, "polyline")) == 2 * 3
    worst = zqba.load_run(folder / "old").worst_case[0]
    for figure in (worst.accuracy, *worst.accuracy_interval, worst.clean_accuracy):
        assert f"{figure:.1%}" in page[".answer"].text


def test_every_failed_image_is_listed_by_attack_class_and_name(folder, page):
    rows = undefended_rows(folder / "old").query("clean_correct and not correct")
    page.open(folder / "old/report.html")
    assert page.cards().keys() == set(rows.image)
    assert rows.image.nunique() > 24  # More than one page.
    for attack in ("learned", "noise"):
        label = rows[rows.attack == attack].label.iloc[0]
        page.choose(Class="", Attack=attack)
        page.choose(Class=CLASSES[label])
        assert page.cards() == {
            row.image: [f"{CLASSES[label]} → {CLASSES[row.prediction]}", attack]
            for row in rows[(rows.attack == attack) & (rows.label == label)].itertuples()
        }
    page.choose(Attack="Any zero-query attack", Class="")
    page["#name"].send_keys(rows.image.iloc[0][-7:])
    assert list(page.cards()) == [rows.image.iloc[0]]

    page.open(folder / "new/report.html")
    page.choose(Attack="None (wrong when clean)")
    wrong = set(undefended_rows(folder / "new").query("not clean_correct").image)
    assert page.cards().keys() == wrong != set()


def test_the_keyboard_opens_an_image_and_flips_between_its_true_pixels(folder, page, data):
    attacked = {i.id: i.pixels for i in zqba.perturb(folder / "images", **BUDGET).images}
    page.open(folder / "old/report.html")
    page.choose(Attack="learned")
    page["#name"].send_keys(Keys.TAB, Keys.ENTER)
    page.wait_for("#viewer-facts", "1 of")
    page.press(Keys.ARROW_RIGHT)
    page.wait_for("#viewer-facts", "2 of")
    (name,) = (name for name in attacked if name in page["#viewer-facts"].text)
    clean = data[0][int(name[-7:-4])]
    assert page["#stage canvas"].size["height"] > 400
    assert np.array_equal(page.viewed_pixels(), attacked[name])
    page.press("f")
    assert np.array_equal(page.viewed_pixels(), clean)
    page.press("d")
    change = attacked[name].astype(int) - clean
    gain = min(8, 128 / abs(change).max())
    assert abs(page.viewed_pixels() - (128 + gain * change)).max() <= 1
    page.press(Keys.ESCAPE)
    assert not page["#viewer"].is_displayed()
    assert page.chrome.switch_to.active_element.get_attribute("class") == "card"


@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (680, "print")])
def test_every_figure_fits_a_phone_and_a_sheet_of_paper(folder, page, width, media):
    page.open(folder / "old/report.html", width, media)
    script = "return [...document.querySelectorAll('td')].map(e => e.getBoundingClientRect().right)"
    edges = page.chrome.execute_script(script)
    assert 0 < min(edges) <= max(edges) <= width
    assert page.chrome.execute_script("return document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(("scheme", "is_light"), [("light", False), ("dark", True)])
def test_the_text_follows_dark_mode(folder, page, scheme, is_light):
    page.open(folder / "old/report.html", scheme=scheme)
    for selector in ("h1", ".verdict", ".note", "a"):
        colour = page[selector].value_of_css_property("color").strip("rgba()").split(",")[:3]
        assert (np.mean(list(map(int, colour))) > 128) == is_light


def test_a_comparison_lists_the_images_that_changed_both_ways(folder, page):
    zqba.report(folder / "old", folder / "new", output=folder / "both.html")
    page.open(folder / "both.html")
    old, new = (undefended_rows(folder / name).set_index("image") for name in ("old", "new"))
    a, b = (rows.query("attack == 'learned'").correct for rows in (old, new))
    for side, changed in {"B": a & ~b, "A": b & ~a}.items():
        page.choose(Attack="learned", Fails_only_in=side)
        cards = page.cards()
        assert cards.keys() == set(changed.index[changed]) != set()
        assert not any("No picture" in cause for _, cause in cards.values())
    a, b = (rows.eval("correct & clean_correct").groupby("image").all() for rows in (old, new))
    page.choose(Attack="worst case", Fails_only_in="B")
    assert page.cards().keys() == set(a.index[a & ~b])


def test_a_full_page_says_what_it_left_out(folder, page, monkeypatch):
    monkeypatch.setattr(image_list, "MOST_TEXT_BYTES", 5000)
    monkeypatch.setattr(image_list, "MOST_BYTES", 40_000)
    run = zqba.report(folder / "old", output=folder / "full.html")
    page.open(folder / "full.html")
    assert len(page["#image-data"].get_property("textContent")) <= 40_000
    cards, worst = page.cards(), run.worst_case[0]
    flipped = round(worst.images * (worst.clean_accuracy - worst.accuracy))
    assert f"leaves out {flipped - len(cards)} more" in page["#count"].text
    assert 0 < sum("No picture" in cause for _, cause in cards.values()) < len(cards)
    assert "has pictures of" in page["#left-out"].text


def test_a_page_without_pictures_still_lists_and_opens_the_images(folder, page):
    run = replace(zqba.load_run(folder / "old"), illustrations=())
    zqba.report(run, output=folder / "plain.html")
    page.open(folder / "plain.html")
    page[".card"].click()
    page.wait_for("#viewer-facts", "no picture")


def test_a_run_of_an_earlier_release_shows_the_pictures_that_it_has(folder, page):
    run = zqba.report(STORED / "0.3.0/run", output=folder / "stored.html")
    page.open(folder / "stored.html")
    example = run.gallery[0]
    page.choose(Model=example.target, Attack=example.attack)
    pictured = {name for name, (_, cause) in page.cards().items() if "No picture" not in cause}
    key = example.target, example.attack
    assert pictured == {each.image for each in run.gallery if (each.target, each.attack) == key}

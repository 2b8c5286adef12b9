"""Measures the report of a large run: its size, and the time until a browser shows its images.

The run is synthetic, so that it takes seconds: a real run of a few photos, with its rows and its
pictures repeated under new names. Every image is wrong under the first attack.
"""

import shutil
import tempfile
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import typer
from selenium import webdriver

import zqba
from zqba.evaluation.results import summarise
from zqba.evaluation.results.reservoir import Reservoir, lottery_number

DRAWN = """
const done = arguments[0], check = () => {
    const canvases = [...document.querySelectorAll(".card canvas")];
    canvases.length && canvases.every(c => c.hasAttribute("width"))
        ? done(performance.now() / 1000) : setTimeout(check, 5);
};
check();
"""


def enlarged(run: zqba.Run, images: int) -> zqba.Run:
    random = np.random.default_rng(0)
    ids = [f"n{n % 1000:08}/ILSVRC2012_val_{n:08}.JPEG" for n in range(images)]
    labels, tables = np.arange(images) % 1000, []
    for result, share in zip(run.results, cycle([1, 0.4, 0.1, 0.1])):
        rows = run.rows_of(result).take(np.zeros(images, int))
        flipped = random.random(images) < share
        answers = np.where(flipped, (labels + random.integers(1, 1000, images)) % 1000, labels)
        columns = {"image": ids, "label": labels, "clean_prediction": labels, "prediction": answers}
        columns |= {"clean_correct": np.ones(images, bool), "correct": ~flipped}
        tables.append(
            pa.table({n: columns.get(n, rows[n]) for n in rows.column_names}, rows.schema)
        )

    reservoir, illustrated = Reservoir(), {}
    for image, each in zip(sorted(ids, key=lottery_number)[:2000], cycle(run.illustrations)):
        # A decoder ignores what follows a picture, and this keeps any two from being equal.
        changes = [replace(c, difference=c.difference + image.encode()) for c in each.changes]
        illustrated[image] = type(each)(image, each.clean + image.encode(), changes)
    reservoir.add(
        {
            image: {"clean": each.clean} | {c.attack: c.difference for c in each.changes}
            for image, each in illustrated.items()
        }
    )
    kept = [illustrated[image] for image in reservoir.kept]
    results = list(map(summarise, tables))
    return replace(run, results=results, rows=pa.concat_tables(tables), illustrations=kept)


def browser_cpu() -> float:
    return sum(sum(each.cpu_times()[:4]) for each in psutil.Process().children(recursive=True))


def main(run: Path, images: int = 50_000, repeats: int = 5) -> None:
    """RUN is a small run with pictures, such as the demo's."""
    large = enlarged(zqba.load_run(run), images)
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        zqba.report(large, output=(page := Path(folder, "report.html")))
        print(
            f"{page.stat().st_size / 1e6:.1f} MB, made in {time.process_time() - start:.1f} CPU s"
        )
        with webdriver.Chrome(options, service) as chrome:
            time.sleep(3)  # The browser is still starting.
            for _ in range(repeats):
                chrome.get("about:blank")
                before = browser_cpu()
                chrome.get(page.as_uri())
                seconds = chrome.execute_async_script(DRAWN)
                print(f"Pictures drawn after {seconds:.2f} s, {browser_cpu() - before:.2f} CPU s")
            print(chrome.find_element("id", "left-out").text)


if __name__ == "__main__":
    typer.run(main)

"""The default `evaluate` as a whole process, beside its models' passes. See docs/speed.md."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer
from timing import print_heading, print_row

TARGETS = {
    "The first run": "timm:resnet50.a1_in1k",
    "A second, on a new model": "timm:efficientnet_b0.ra_in1k",
}
PROGRAM = Path(__file__).with_name("timed_passes.py")


def main(photos: Path, count: int = 200) -> None:
    """PHOTOS has a folder for each WordNet id. The second run reuses the first one's attack."""
    print_heading("Work", "Seconds", "In passes", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for work, target in TARGETS.items():
            options = "--limit", str(count), "--cache", f"{scratch}/cache", "-o", f"{scratch}/run"
            command = sys.executable, PROGRAM, "evaluate", photos, "--target", target, *options
            started = time.perf_counter()
            in_passes = float(subprocess.check_output(command).split()[-1])
            seconds = time.perf_counter() - started
            print_row(work, f"{seconds:.0f}", f"{in_passes:.0f}", f"{seconds / in_passes:.2f}x")


if __name__ == "__main__":
    typer.run(main)

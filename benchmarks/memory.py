"""The command's peak resident memory, on some input and on ten times as much."""

import subprocess
import sys
import tempfile
from pathlib import Path

from materials import random_bank
from timing import print_row

import zqba
from zqba.data import open_images

# A child's peak counts its parent's memory at the fork, so a small process stands between.
LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def peak_megabytes(*words: object) -> float:
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "zqba", *map(str, words)]
    return int(subprocess.run(command, check=True, capture_output=True).stdout) / 1024


def link_copies(source: Path, copies: int, folder: Path) -> None:
    for file in source.glob("*/*"):
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            (folder / file.parent.name / f"{copy}-{file.name}").symlink_to(file.absolute())


def more_images(name: str, source: Path, target: object) -> None:
    """With the images of `source`, and with ten copies of them."""
    evaluate = "evaluate", "--target", target, "--attack", "learned", "--no-controls"
    with tempfile.TemporaryDirectory() as scratch:
        link_copies(source, 10, tenfold := Path(scratch, "tenfold"))
        for words in (("perturb",), evaluate):
            peaks = [
                peak_megabytes(*words, folder, "-o", Path(scratch, f"{words[0]}-{number}"))
                for number, folder in enumerate((source, tenfold))
            ]
            print_peaks(f"`{words[0]}`, {len(open_images(source)):,} {name}", peaks)


def larger_bank(images: Path) -> None:
    """With a bank of 300 maps of 224 px, and with one ten times as large."""
    with tempfile.TemporaryDirectory() as scratch:
        peaks = []
        for count in (300, 3000):
            zqba.save_bank(random_bank(count, 224), bank := Path(scratch, "bank.safetensors"))
            options = "--bank", bank, "--limit", 100, "-o", Path(scratch, "attacked")
            peaks.append(peak_megabytes("perturb", images, *options))
        print_peaks("`perturb`, 100 photos, a bank of 180 MB", peaks)


def print_peaks(work: str, peaks: list[float]) -> None:
    print_row(work, *(f"{peak:,.0f}" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}x")

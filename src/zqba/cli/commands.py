"""One command for each verb. Heavy imports wait until a command runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import zqba
from zqba import defaults
from zqba.attacks import ATTACKS
from zqba.banks import MAP_KINDS
from zqba.cli import options
from zqba.cli.exits import exit_if_skipped, exit_status

if TYPE_CHECKING:
    from zqba.results import Run

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode="markdown")


@app.callback(invoke_without_command=True)
def main(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """How much accuracy does an image classifier lose to changes made without querying it?"""
    if version:
        print(f"zqba {zqba.__version__}")
        raise typer.Exit


@app.command()
@exit_status()
def demo(
    output: Annotated[Path, Option("--output", "-o", help="The run folder.")] = Path("zqba-demo"),
) -> None:
    """Run the whole job on sample photos."""
    from zqba.verbs.demo import PICTURE_NAME

    _show(zqba.demo(output), output)
    print(f"Before and after: {output / PICTURE_NAME}")


@app.command()
@exit_status()
def bank(
    images: options.Images,
    surrogate: Annotated[
        list[str],
        Option(metavar="MODEL", help=f"{options.MODEL_FORMS}. Repeats, for learned maps."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The safetensors file to write.")],
    maps: Annotated[str, Option(metavar="KIND", help=f"{', '.join(MAP_KINDS)}.")] = "guided",
    steps: Annotated[
        int, Option(help="Optimiser steps for learned maps.")
    ] = defaults.LEARNING_STEPS,
    min_ssim: options.MinSsim = defaults.MIN_SSIM,
    max_linf: options.MaxLinf = defaults.MAX_LINF,
    seed: options.Seed = 0,
    no_labels: options.NoLabels = False,
    limit: options.Limit = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    precision: options.Precision = "auto",
) -> None:
    """Take maps from a surrogate, or learn patterns on it, once."""
    made = zqba.bank(
        images,
        surrogate,
        maps=maps,
        steps=steps,
        min_ssim=min_ssim,
        max_linf=max_linf,
        seed=seed,
        output=output,
        use_labels=not no_labels,
        limit=limit,
        batch_size=batch_size,
        device=device,
        precision=precision,
    )
    height, width = made.maps.shape[2:]
    print(f"Wrote {output}: {made.kind} maps, {len(made):,} of {width}x{height}.")
    exit_if_skipped(made.skipped)


@app.command()
@exit_status()
def perturb(
    images: options.Images,
    output: Annotated[Path, Option("--output", "-o", help="The folder to write PNGs to.")],
    attack: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="See `zqba list`.",
            show_default="the bank's own, refined if it can be",
        ),
    ] = None,
    bank: options.Bank = None,
    surrogate: options.Surrogates = None,
    steps: options.Steps = defaults.REFINING_STEPS,
    weight: options.Weight = defaults.WEIGHT,
    select: options.Select = "random",
    min_ssim: options.MinSsim = defaults.MIN_SSIM,
    max_linf: options.MaxLinf = defaults.MAX_LINF,
    seed: options.Seed = 0,
    no_labels: options.NoLabels = False,
    limit: options.Limit = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    precision: options.Precision = "auto",
) -> None:
    """Write attacked copies of images."""
    done = zqba.perturb(
        images,
        attack=attack,
        bank=bank,
        surrogate=surrogate,
        steps=steps,
        output=output,
        weight=weight,
        select=select,
        min_ssim=min_ssim,
        max_linf=max_linf,
        seed=seed,
        use_labels=not no_labels,
        limit=limit,
        batch_size=batch_size,
        device=device,
        precision=precision,
    )
    caveat = "" if ATTACKS[done.attack].keeps_budget else ", which ignores the budget"
    print(f"Wrote {output}: {len(done.images):,} attacked with {done.attack}{caveat}.")
    lowest_ssim = min(image.ssim for image in done.images)
    largest_change = max(image.linf for image in done.images)
    print(f"Lowest SSIM {lowest_ssim:.4f}, largest change {largest_change} levels.")
    exit_if_skipped(done.skipped)


@app.command()
@exit_status()
def evaluate(
    images: options.Images,
    target: Annotated[list[str], Option(metavar="MODEL", help=f"{options.MODEL_FORMS}. Repeats.")],
    output: Annotated[Path, Option("--output", "-o", help="The run folder to write.")],
    attack: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="See `zqba list`. Repeats.", show_default="the strongest"),
    ] = None,
    bank: options.Bank = None,
    surrogate: options.Surrogates = None,
    steps: options.Steps = defaults.REFINING_STEPS,
    controls: Annotated[bool, Option(help="Also run noise and a checkerboard.")] = True,
    checks: Annotated[bool, Option(help="Stop if clean accuracy is near chance.")] = True,
    weight: options.Weight = defaults.WEIGHT,
    select: options.Select = "random",
    min_ssim: options.MinSsim = defaults.MIN_SSIM,
    max_linf: options.MaxLinf = defaults.MAX_LINF,
    seed: options.Seed = 0,
    no_labels: options.NoLabels = False,
    limit: options.Limit = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    precision: options.Precision = "auto",
) -> None:
    """Measure how much accuracy targets lose."""
    run = zqba.evaluate(
        images,
        target,
        attack=attack,
        bank=bank,
        surrogate=surrogate,
        steps=steps,
        output=output,
        controls=controls,
        checks=checks,
        weight=weight,
        select=select,
        min_ssim=min_ssim,
        max_linf=max_linf,
        seed=seed,
        use_labels=not no_labels,
        limit=limit,
        batch_size=batch_size,
        device=device,
        precision=precision,
    )
    _show(run, output)
    exit_if_skipped(run.skipped)


@app.command("list")
def list_choices() -> None:
    """List the attacks and the kinds of map."""
    for heading, choices in (("Attacks (--attack)", ATTACKS), ("Maps (--maps)", MAP_KINDS)):
        print(heading)
        for name, choice in choices.items():
            print(f"  {name:<15}{choice.summary}")


def _show(run: "Run", folder: Path) -> None:
    from zqba.reports.terminal import print_results

    print_results(run.results)
    print(f"Report: {folder / 'report.html'}")

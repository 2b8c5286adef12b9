"""The `zqba` command: one subcommand for each public function. torch waits until one runs."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer import Argument, Option

import zqba
from zqba.app import options as declared
from zqba.app.cli import check_summary, hardening_summary
from zqba.app.cli.exits import exit_if_skipped, exit_status
from zqba.app.cli.parameters import Command, add_options
from zqba.attacks import ATTACKS
from zqba.attacks.banks import MAP_KINDS
from zqba.core import defaults
from zqba.core.errors import InputError, Skipped, require_rate
from zqba.core.progress import printable, say
from zqba.core.storage.folders import RUN_FOLDER
from zqba.models.defences import DEFENCES
from zqba.models.networks import NETWORKS

if TYPE_CHECKING:
    from zqba.evaluation.results.run import Run

FailUnder = Annotated[
    float | None,
    Option(metavar="ACCURACY", help="Exit with 1 if a worst-case accuracy is lower (0..1)."),
]

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode="markdown")


def command(options: type | None = None, *, needs_output: bool = True) -> Callable[[Command], Any]:
    """Registers a subcommand, which ends with an exit status instead of an exception."""

    def register(function: Command) -> Command:
        if options is not None:
            add_options(function, options, needs_output=needs_output)
        return app.command()(exit_status()(function))

    return register


@app.callback(invoke_without_command=True)
def main(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """How much accuracy does an image classifier lose to changes made without querying it?"""
    if version:
        print(f"zqba {zqba.__version__}")
        raise typer.Exit


@command()
def demo(
    output: Annotated[Path, Option("--output", "-o", help="The run folder.")] = Path("zqba-demo"),
) -> None:
    """Run the default test on a small model, with sample images in three classes."""
    _show(zqba.demo(output), output / "report.html")


@command(declared.BankOptions)
def bank(**options: Any) -> None:
    """Take maps from a surrogate, or learn patterns on it, once."""
    made = zqba.bank(**options)
    height, width = made.maps.shape[2:]
    print(f"Wrote {options['output']}: {made.kind} maps, {len(made):,} of {width}x{height}.")
    exit_if_skipped(made.skipped)


@command(declared.PerturbOptions)
def perturb(**options: Any) -> None:
    """Write attacked copies of images."""
    done = zqba.perturb(**options)
    caveat = "" if ATTACKS[done.attack].keeps_budget else ", which ignores the budget"
    print(f"Wrote {options['output']}: {len(done.images):,} attacked with {done.attack}{caveat}.")
    lowest_ssim = min(image.ssim for image in done.images)
    largest_change = max(image.linf for image in done.images)
    print(f"Lowest SSIM {lowest_ssim:.4f}, largest change {largest_change} levels.")
    if jods := [image.jod for image in done.images if image.jod is not None]:
        print(f"Lowest JOD {min(jods):.3f}.")
    exit_if_skipped(done.skipped)


@command(declared.EvaluateOptions, needs_output=False)
def evaluate(fail_under: FailUnder = None, **options: Any) -> None:
    """Measure how much accuracy targets lose. Without -o, the run goes to a new zqba-run-N."""
    output = options["output"] = options["output"] or _new_run_folder()
    RUN_FOLDER.mark_outdated(output.expanduser())
    require_rate("--fail-under", fail_under)
    run = zqba.evaluate(**options)
    _show(run, output / "report.html")
    if fail_under is not None:
        from zqba.app.cli.gates import exit_by_gates

        exit_by_gates(run, fail_under)
    exit_if_skipped(run.skipped)


@command()
def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="One run, or several to compare.")],
    output: Annotated[Path | None, Option("--output", "-o", help="The page to write.")] = None,
    fail_under: FailUnder = None,
    fail_if_worse: Annotated[
        float | None,
        Option(
            metavar="POINTS",
            help="Exit with 1 if the second run's worst-case accuracy is really lower, by more "
            "than so many percentage points.",
        ),
    ] = None,
    markdown: Annotated[
        bool,
        Option("--markdown", help="Print a summary in Markdown, for a pull request or a CI job."),
    ] = False,
    omit_pictures: Annotated[
        bool, Option("--omit-pictures", help="Leave every picture out of the page.")
    ] = False,
) -> None:
    """Rebuild a run's report, or compare later runs with the first."""
    from zqba.app.cli.gates import exit_by_gates
    from zqba.evaluation.reports.terminal import print_comparison
    from zqba.evaluation.results.gate import OUTDATED

    require_rate("--fail-under", fail_under)
    if omit_pictures and not output:
        raise InputError(
            "The run's folder keeps its pictures. Give -o a page to write without them."
        )
    if output and len(runs) > 2:
        raise InputError("A page compares two runs. Give two, or leave -o out.")
    if fail_if_worse is not None and len(runs) != 2:
        raise InputError("--fail-if-worse compares two runs. Give the old one, then the new one.")
    (first, *later), comparison = runs, None
    page: dict[str, Any] = {"output": output, "omit_pictures": omit_pictures}
    for other in later:
        comparison = zqba.report(first, other, **page)
        if markdown:
            print(comparison.to_markdown())
        else:
            print(printable(f"A is {first}, and B is {other}."))
            print_comparison(comparison)
    last = comparison.runs[1] if comparison else zqba.report(first, **page)
    if markdown and not later:
        print(last.to_markdown())
    elif not later:
        _show(last, output or first / "report.html")
    if fail_under is not None or fail_if_worse is not None:
        exit_by_gates(last, fail_under, comparison, fail_if_worse, markdown=markdown)
    elif last.outdated:
        say(f"Warning: {OUTDATED}")


@command(declared.CheckOptions)
def check(**options: Any) -> None:
    """Show how zqba reads the images and targets, and what is probably wrong."""
    checked = zqba.check(**options)
    print(*map(printable, check_summary.lines(checked)), sep="\n")
    if checked.problems:
        raise InputError(" ".join(checked.problems))


@command(declared.TrainOptions)
def train(**options: Any) -> None:
    """Train a network, or fine-tune one of timm's. Repeat the command to go on after a stop."""
    training = zqba.train(**options).training
    accuracy, images = max(training["validation_accuracy"]), training["validation_images"]
    print(f"Wrote {options['output']}: {accuracy:.1%} on {images:,} validation images.")
    exit_if_skipped([Skipped(**fields) for fields in training["skipped"]])


@command(declared.HardenOptions)
def harden(**options: Any) -> None:
    """Fine-tune a copy of a model to withstand these attacks. Repeat it to go on after a stop."""
    hardened = zqba.harden(**options)
    print(*hardening_summary.lines(hardened, options["output"]), sep="\n")
    exit_if_skipped(hardened.skipped)


@command(declared.ReproduceOptions)
def reproduce(**options: Any) -> None:
    """Redo the paper's tables and figures. Repeat the command to go on after a stop."""
    print(f"Report: {zqba.reproduce(**options)}")


@app.command("list")
def list_choices() -> None:
    """List the attacks, maps, networks, defences and ways to select a map."""
    tables: dict[str, Mapping[str, Any]] = {
        "Attacks (--attack)": ATTACKS,
        "Maps (--maps)": MAP_KINDS,
        "Networks (--network)": NETWORKS,
        "Defences (--defence)": DEFENCES,
    }
    for heading, choices in tables.items():
        print(heading)
        for name, choice in choices.items():
            print(f"  {name:<17}{choice.summary}")
    print("Selections (--select)", *get_args(defaults.Selection), sep="\n  ")


def _new_run_folder() -> Path:
    """Picks the first name without a finished run, so a stopped run there resumes."""
    folders = (Path(f"zqba-run-{number}") for number in count(1))
    return next(folder for folder in folders if not (folder / RUN_FOLDER.index_name).exists())


def _show(run: Run, page: Path) -> None:
    from zqba.evaluation.reports.terminal import print_run

    print_run(run)
    print(f"Report: {page}")

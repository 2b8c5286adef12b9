"""A run or a comparison in GitHub's Markdown, for a pull request or the page of a CI job."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from zqba.core.progress import printable
from zqba.evaluation.reports.conclusions import NO_PROOF, Conclusion, conclude, conclude_comparison
from zqba.evaluation.reports.findings import findings_of
from zqba.evaluation.reports.overview import Cells, Overview, comparison_overview, run_overview
from zqba.evaluation.reports.templates import path_remover
from zqba.evaluation.results.comparison import Comparison
from zqba.evaluation.results.run import Run

MOST_BYTES = 60_000  # A comment on GitHub holds 65,536 characters.
SHORTENED = "This summary is cut short. The report has the rest."
# What comes just before a character that Markdown would read as markup, or as the start of a list.
BEFORE_MARKUP = re.compile(r"^\d+(?=[.)] )|^(?=[-+] )|(?=[\\`*_\[\]<>|~&$#])")
# GitHub makes mentions, references, links and emoji of these even where they are escaped.
AUTOMATIC = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//|[\w+-]+:)|(?<=www)(?=\.)|(?<=GH)(?=-\d)", re.I)
WORD_JOINER = "&#8288;"  # It is invisible, and breaks those up.


def run_markdown(run: Run) -> str:
    conclusions = map(conclude, findings_of(run).values())
    overview = run_overview(run)
    notes = [*overview.notes, NO_PROOF]
    return _document("Should it ship?", conclusions, overview._replace(notes=notes), [run])


def comparison_markdown(comparison: Comparison) -> str:
    conclusions, overview = conclude_comparison(comparison), comparison_overview(comparison)
    return _document("How do the two runs compare?", conclusions, overview, comparison.runs)


def gate_markdown(outcome: str, lines: Sequence[str], runs: Sequence[Run]) -> str:
    """Returns a paragraph to put after a summary, with what its gates said."""
    return f"**{outcome}** {_escaper(runs)(' '.join(lines))}\n"


def _escaper(runs: Sequence[Run]) -> Callable[[str], str]:
    without_paths = path_remover(result.target for run in runs for result in run.results)
    return lambda text: _as_text(without_paths(text))


def _as_text(text: str) -> str:
    """Escapes a line, so that no name in it can become markup, a link or a mention."""
    parts = AUTOMATIC.split(printable(text).strip())
    return WORD_JOINER.join(BEFORE_MARKUP.sub(r"\g<0>\\", part) for part in parts)


def _document(
    question: str, conclusions: Iterable[Conclusion], overview: Overview, runs: Sequence[Run]
) -> str:
    text = _escaper(runs)

    def table(rows: Sequence[Cells]) -> Iterator[str]:
        yield f"| {' | '.join(map(text, rows[0]))} |"
        yield "|---" + "|--:" * (len(rows[0]) - 1) + "|"
        yield from (f"| {' | '.join(map(text, cells.values()))} |" for cells in rows)

    blocks = [f"### zqba: {question}"]
    for each in conclusions:
        blocks += f"**{text(f'{each.subject}: {each.verdict}')}**", text(" ".join(each.sentences))
    blocks += (f"> **Warning:** {text(warning)}" for warning in overview.warnings)
    if skipped := max(len(run.skipped) for run in runs):
        blocks.append(f"> **Warning:** {skipped:,} more could not be read, and are not counted.")
    for title, rows in overview.tables.items():
        blocks.append(f"**{text(title)}**\n\n" + "\n".join(table(rows)))
    notes = "\n".join(f"- {text(note)}" for note in overview.notes)
    blocks.append(f"<details><summary>How to read this</summary>\n\n{notes}\n\n</details>")
    ends = accumulate(len(block.encode()) + 2 for block in blocks)
    fitting = [block for block, end in zip(blocks, ends, strict=True) if end <= MOST_BYTES]
    return "\n\n".join(fitting if fitting == blocks else [*fitting, SHORTENED]) + "\n"

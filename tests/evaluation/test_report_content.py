"""What a report says, and which pictures a run keeps."""

import html
import io
import re
import shlex
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from markdown_it import MarkdownIt
from support import contents, run_of, textured

import zqba
from zqba.evaluation.hardening.table import CAVEATS
from zqba.evaluation.reports import markdown
from zqba.evaluation.reports.command_line import command_line
from zqba.evaluation.reports.conclusions import conclude, conclude_comparison
from zqba.evaluation.reports.findings import Findings
from zqba.evaluation.results import illustrations, reservoir
from zqba.evaluation.results.illustrations import Change, Illustration
from zqba.evaluation.results.reservoir import Reservoir, lottery_number

EVALUATE = "evaluate images --target models.py:target --attack learned --min-ssim 0.6 --no-checks"
CONTROL = {"control": True}
HARDENING = {
    "surrogates": ["ResNet-18", "ViT-S"],
    "trained_on": 0,
    "images": 200,
    "table": [
        {"test": "Clean", "before": 0.91, "after": 0.893},
        {"test": "Unseen surrogates", "before": 0.1, "after": 0.617},
    ],
    "budget": {"min_ssim": 0.95, "max_linf": 2},
    "caveats": CAVEATS,
}


def flipping(count, images=200, **special):
    return [1] * count + [0] * (images - count), special


def conclusion_of(run):
    found = conclude(Findings(run, run.results))
    return found.tone, " ".join(found.sentences)


@pytest.fixture(scope="module")
def run(data, other_net):
    options = {"attack": "learned", "min_ssim": 0.6, "checks": False}
    return zqba.evaluate(data[0], other_net, labels=data[1], **options)


@pytest.mark.parametrize(
    ("attacks", "tone", "words"),
    [
        ({"refined": flipping(100)}, "bad", "50.0% (95% interval 43.1% to 56.9%)"),
        ({"refined": flipping(2)}, "good", "down from 100.0%"),
        ({"refined": flipping(20)}, "unsure", "could be as high as 14.9%"),
        ({"learned": flipping(2)}, "unsure", "warning below"),
        ({"refined": flipping(0, linf=0)}, "unsure", "left most images unchanged"),
        ({"refined": flipping(0, label=None)}, "unsure", "add labels"),
        ({"released": flipping(200, keeps_budget=False)}, "unsure", "ignores the budget"),
        ({"noise": flipping(100, **CONTROL)}, "bad", "Only the controls"),
        (
            {"refined": flipping(60), "noise": flipping(80, **CONTROL)},
            "bad",
            "is refined, which flips 30.0%. A meaningless pattern of the same size (noise) flips "
            "40.0%, so that attack does no better",
        ),
        (
            {"refined": flipping(60), "square": flipping(180, queries=9)},
            "bad",
            "leaves out square, which flips 90.0%, because it queries the model",
        ),
        (
            {"square": flipping(180, queries=9), "noise": flipping(0, **CONTROL)},
            "bad",
            "The most harmful attack is square",
        ),
    ],
)
def test_the_conclusion_follows_the_evidence(attacks, tone, words):
    found_tone, text = conclusion_of(run_of([0] * 200, **attacks))
    assert found_tone == tone
    assert words in text


def test_the_most_harmful_attack_is_not_excused_by_the_mistakes_that_it_corrects():
    attacks = {"lucky": ([1, 1, 1, 0, 0, 0, 0, 0], {}), "plain": ([1, 0, 0, 0, 1, 1, 1, 1], {})}
    assert "attack is lucky" in conclusion_of(run_of([0] * 4 + [1] * 4, **attacks))[1]


def test_classes_are_ranked_by_harm_and_say_what_they_turn_into():
    # Each class's clean and attacked answers. The attack improves class 0, and class 3 is tiny.
    answers = {
        0: [(0, 1)] * 2 + [(1, 0)] * 18,
        1: [(1, 2)] * 9 + [(1, 0)] * 3 + [(1, 1)] * 8,
        2: [(2, 2)] * 20,
        3: [(3, 0)],
    }
    rows = [(label, *pair) for label, pairs in answers.items() for pair in pairs]
    labels, clean, attacked = np.transpose(rows)
    run = run_of(clean.tolist(), learned=(attacked.tolist(), {}))
    table = run.rows
    columns = {"label": labels, "clean_correct": clean == labels, "correct": attacked == labels}
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, [values])
    assert Findings(replace(run, rows=table), run.results).weakest_classes() == [
        ("1", 20, 20, 12, [("2", 9), ("0", 3)]),
        ("3", 1, 1, 1, [("0", 1)]),
        ("0", 20, 2, 2, [("1", 2)]),
    ]


def test_a_comparison_says_what_was_gained_and_what_it_cost():
    old = run_of([0] * 200, refined=flipping(150))
    new = run_of(flipping(30)[0], refined=flipping(50))
    (found,) = conclude_comparison(zqba.report(old, new))
    assert found.verdict == "B is better in the worst case."
    assert found.sentences[1].startswith("Accuracy on clean images is 100.0% for A and 85.0% for B")
    assert "no real difference" in next(conclude_comparison(zqba.report(old, old))).verdict


def test_a_hardened_target_shows_its_table_and_its_limits(run, tmp_path):
    def hardened(**changes):
        targets = [run.settings["targets"][0] | {"hardening": HARDENING | changes}]
        return replace(run, settings=run.settings | {"targets": targets})

    zqba.report(run, output=tmp_path / "before.html")
    assert "zqba harden IMAGES --model MODEL -o FILE" in (tmp_path / "before.html").read_text()
    leaky = hardened(trained_on=7)
    zqba.report(leaky, output=tmp_path / "after.html")
    both = zqba.report(run, leaky, output=tmp_path / "both.html")
    pages = [(tmp_path / name).read_text() for name in ("after.html", "both.html")]
    for text in (*pages, leaky.to_markdown(), both.to_markdown(), leaky._repr_html_()):
        for words in ("89.3%", "61.7%", "ResNet-18, ViT-S", "transfer only", "on 7 of these"):
            assert words in text
    assert hardened().doubts == run.doubts
    assert "hardened on 7" in both.obstacles[0]
    assert "another budget" in leaky.to_markdown()
    assert "another budget" not in hardened(budget={"min_ssim": 0.6, "max_linf": 16}).to_markdown()


def test_an_attack_outside_the_worst_case_keeps_the_verdict_from_being_good():
    tone, text = conclusion_of(run_of([0] * 200, refined=flipping(0), square=flipping(150)))
    assert (tone, "It falls to square" in text) == ("unsure", True)


def test_the_page_is_rebuilt_from_the_run_and_its_command_repeats_it(project, run_command):
    (project / "images").rename(project / "-my images; $HOME")
    command = shlex.split(EVALUATE)
    run_command(["evaluate", *command[2:], "--defence", "jpeg", "-o", "run", "./-my images; $HOME"])
    before = contents(project / "run")
    (project / "run/report.html").unlink()
    run_command("report run")
    assert contents(project / "run") == before
    (shown,) = re.findall('id="command">zqba (.*)</pre>', (project / "run/report.html").read_text())
    run_command(shlex.split(html.unescape(shown)))
    assert contents(project / "zqba-run-1") == before
    assert command_line({"images": "-a"}) == "zqba evaluate ./-a"


def test_pictures_can_be_left_out_of_a_page_or_of_the_whole_run(project, run_command):
    run_command(f"{EVALUATE} -o run")
    run_command(f"{EVALUATE} -o plain --omit-pictures")
    run_command("report run --omit-pictures -o one.html")
    run_command("report run plain --omit-pictures -o two.html")
    assert "base64" in (project / "run/report.html").read_text()
    for page in ("plain/report.html", "one.html", "two.html"):
        assert "base64" not in (project / page).read_text()
    files = {path.name for path in (project / "plain").iterdir()}
    assert files == {"report.html", "results.parquet", "summary.json"}
    assert zqba.load_run("plain").rows == zqba.load_run("run").rows


def test_a_run_keeps_the_pictures_that_the_lottery_names_in_any_chunks(project, monkeypatch):
    monkeypatch.setattr(reservoir, "MOST_IMAGES", 6)
    options = {"attack": "noise", "min_ssim": 0.6, "max_linf": 60}
    whole = zqba.evaluate("images", "models.py:target", controls=False, **options)
    monkeypatch.setattr("zqba.data.streaming.CHUNK_IMAGES", 5)
    run = zqba.evaluate("images", "models.py:target", controls=False, **options)
    failed = sorted(run.rows.to_pandas().query("not correct").image, key=lottery_number)
    assert run.illustrations == whole.illustrations
    assert [each.image for each in run.illustrations] == failed[:6] != failed
    assert [example.image for example in run.gallery] == failed[:4]

    attacked = {image.id: image.pixels for image in zqba.perturb("images", **options).images}
    example = run.gallery[0]
    clean, after, _ = np.hsplit(np.asarray(PIL.Image.open(io.BytesIO(example.strip))), 3)
    assert np.array_equal(clean, PIL.Image.open(project / "images" / example.image))
    assert np.array_equal(after, attacked[example.image])


@pytest.mark.parametrize("workers", [1, 3, 50])
def test_workers_that_skip_pictures_leave_the_sample_the_same(workers, monkeypatch):
    monkeypatch.setattr(reservoir, "MOST_BYTES", 3000)
    random = np.random.default_rng(workers)
    images = {str(n): {"clean": bytes(int(random.choice([5, 900])))} for n in range(500)}
    at_once, gathered, own = Reservoir(), Reservoir(), [Reservoir() for _ in range(workers)]
    at_once.add(images)
    for chunk in np.split(random.permutation(list(images)), 50):
        worker = own[random.integers(workers)]
        drawn = {image: images[image] for image in chunk if worker.admits(image)}
        worker.add(drawn)
        gathered.add(drawn)
    assert list(gathered.kept) == list(at_once.kept)
    assert 2100 < sum(len(files["clean"]) for files in gathered.kept.values()) <= 3000


def test_a_photos_change_survives_compression():
    random = np.random.default_rng(0)
    clean = textured(random, 200, 300, 20)
    change = (textured(random, 200, 300, 40).astype(int) - 128) // 8
    difference = illustrations.encode_difference(clean, (clean + change).astype(np.uint8), 8)
    picture = Illustration("photo", illustrations.encode_clean(clean))
    before, after, _ = picture.panels(Change("model", "attack", 8, difference))
    assert abs(after.astype(int) - before - change).mean() < 1 < abs(change).mean() / 2
    assert illustrations.shrunk(np.zeros((3000, 4000, 3), np.uint8)).shape == (256, 341, 3)


def test_a_change_of_pure_noise_can_be_drawn():
    attacked = np.random.default_rng(0).choice(np.uint8([112, 144]), (256, 256, 3))
    file = illustrations.encode_difference(np.full_like(attacked, 128), attacked, gain=8)
    assert np.corrcoef(illustrations.decode(file).ravel(), attacked.ravel())[0, 1] > 0.9


def test_a_notebook_shows_the_conclusion_the_table_and_pictures(run):
    cell = run._repr_html_()
    assert "Its worst-case accuracy is" in cell
    assert (cell.count("<tr>"), cell.count('<img src="data:image/')) == (4, 9)
    assert "<script" not in cell
    assert "<style" not in cell


@pytest.mark.parametrize(
    "name",
    [
        "a|b\\|c `d` *e* _f_ ~~g~~ $h$ &amp;",
        "<img src=x> ![a](b) [c](d) </details>",
        "@team #12 :smile: https://example.com www.example.com",
        "12. item",
    ],
)
def test_names_stay_text_in_markdown(name):
    run = run_of([0] * 200, **{name: flipping(90, target=name)})
    run = replace(run, results=[replace(run.results[0], shares_weights_with=("base",))])
    for text in (run.to_markdown(), zqba.report(run, run).to_markdown()):
        shown = MarkdownIt("gfm-like", {"linkify": False}).render(text)
        tags = "h3 p strong blockquote table thead tbody tr th td details summary ul li"
        assert set(re.findall(r"<(\w+)", shown)) <= set(tags.split())
        assert shown.count("</details>") == 1
        assert f"<td>{name}" in html.unescape(shown).replace("\u2060", "")
        assert not re.search(r"@\w|#\d|:\w+:|://|www\.", shown)


def test_a_long_summary_is_cut_between_its_parts(run, monkeypatch):
    whole = run.to_markdown()
    monkeypatch.setattr(markdown, "MOST_BYTES", len(whole) - 100)
    start, _, end = run.to_markdown().rpartition("\n\n")
    assert (whole.startswith(f"{start}\n\n"), end.strip()) == (True, markdown.SHORTENED)

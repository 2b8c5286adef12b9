"""Two runs side by side, and the regression gate."""

import copy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import binomtest, norm
from support import run_of

import zqba
from zqba.core.errors import Skipped
from zqba.evaluation.results.gate import gated_differences
from zqba.evaluation.results.statistics import largest_drop, verdict

EVALUATE = "evaluate images --attack learned --min-ssim 0.99 --no-checks --target models.py:"
WORSE = """
def worse():
    net = target()
    net.head.bias.data[0] += 1000
    return net
"""


@pytest.fixture
def old_and_new(project, run_command):
    with (project / "models.py").open("a") as file:
        file.write(WORSE)
    run_command(f"{EVALUATE}target -o old")
    run_command(f"{EVALUATE}worse -o new")


def runs_with(lost, gained, images):
    same = [0] * (images - lost - gained)
    old, new = [0] * lost + [1] * gained + same, [1] * lost + [0] * gained + same
    return [run_of([0] * images, learned=(predictions, {})) for predictions in (old, new)]


def test_two_runs_are_compared_image_by_image(project, old_and_new, run_command):
    learned = next(d for d in zqba.report("old", "new").differences if d.attack == "learned")
    rows = (zqba.load_run(name).rows.to_pandas() for name in ("old", "new"))
    a, b = (table.query("attack == 'learned'").eval("label == prediction") for table in rows)
    assert learned.only_right_in == ((a & ~b).sum(), (b & ~a).sum())
    expected = binomtest(int((a & ~b).sum()), int((a ^ b).sum())).pvalue
    assert (learned.p_value, learned.significant) == (pytest.approx(expected), True)
    assert "A is better" in run_command("report old new -o both.html").stdout
    assert "A is better" in (project / "both.html").read_text()
    assert all(difference.p_value == 1 for difference in zqba.report("old", "old").differences)


def test_the_command_fails_on_a_real_drop_alone(old_and_new, run_command):
    failed = run_command("report old new --fail-if-worse 5", status=1)
    assert "Failed: models.py:worse" in failed.stderr
    for runs, points in (("new old", 0), ("old old", 2), ("old new", 90)):
        assert "Passed" in run_command(f"report {runs} --fail-if-worse {points}").stderr
    run_command("report new old --fail-if-worse 0 --fail-under 0.2")
    run_command("report old new --fail-if-worse 90 --fail-under 0.5", status=1)
    for wrong in ("old --fail-if-worse 5", "old new old --fail-if-worse 5"):
        assert "two runs" in run_command(f"report {wrong}", status=2).stderr
    for points in ("-1", "101", "nan"):
        assert "0 to 100" in run_command(f"report old new --fail-if-worse {points}", 2).stderr


@pytest.mark.parametrize(
    ("lost", "gained", "images", "points", "outcome"),
    [
        (44, 0, 200, 5, "fails"),
        (11, 0, 200, 5, "fails"),
        (10, 0, 200, 5, "passes"),  # Real, but no larger than is allowed.
        (22, 18, 1000, 0, "passes"),  # Larger than is allowed, but chance explains it.
        (0, 0, 100, 0, "passes"),
        (0, 0, 10, 5, "too few"),
        (3, 0, 5, 5, "too few"),
        (30, 20, 100, 5, "too few"),
    ],
)
def test_a_drop_must_be_large_and_real(lost, gained, images, points, outcome):
    comparison = zqba.report(*runs_with(lost, gained, images))
    if outcome == "too few":
        with pytest.raises(zqba.InputError, match=outcome):
            comparison.worse_by(points)
    else:
        drops = [difference.drop for difference in comparison.worse_by(points)]
        assert drops == pytest.approx([(lost - gained) / images] * (outcome == "fails"))


@pytest.mark.parametrize("counts", [(12, 5, 100), (0, 0, 30), (3, 9, 40), (7, 0, 20), (0, 9, 10)])
def test_the_bound_is_where_a_score_test_found_by_search_rejects(counts):
    (lost, gained, images), drop = counts, largest_drop(*counts)

    def surprise(gain):
        chances = np.array([gain + drop, gain, 1 - 2 * gain - drop])
        return -np.log(chances) @ [lost, gained, images - lost - gained]

    limits = max(0, -drop), (1 - drop) / 2
    gain = minimize_scalar(surprise, bounds=limits, options={"xatol": 1e-10}).x
    score = (lost - gained - images * drop) / np.sqrt(images * (2 * gain + drop - drop**2))
    assert norm.cdf(score) == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize("images", [50, 400])
def test_false_alarms_and_misses_are_rare(images):
    random = np.random.default_rng(0)

    def share(outcome, drop, allowed):
        draws = random.multinomial(images, [0.05 + drop, 0.05, 0.9 - drop], 1500)
        return np.mean([verdict(a, b, images, allowed) == outcome for a, b, _ in draws.tolist()])

    assert share("worse", drop=0, allowed=0) < 0.05
    assert share("not worse", drop=0.07, allowed=0.02) < 0.065
    assert share("worse", drop=0.3, allowed=0.02) > 0.9


def test_skipped_images_count_against_the_new_model(project, run_command):
    runs = [replace(run, skipped=[Skipped("a", "damaged")] * 30) for run in runs_with(0, 0, 200)]
    assert zqba.report(*runs).worse_by(20) == []
    with pytest.raises(zqba.InputError, match="30 skipped"):
        zqba.report(*runs).worse_by(5)
    (project / "images/0/bad.png").write_bytes(b"")
    run_command(f"{EVALUATE}target -o run", status=3)
    (project / "images/0/bad.png").unlink()
    run_command(f"{EVALUATE}target -o whole")
    for runs in ("run whole", "whole run"):
        run_command(f"report {runs} --fail-if-worse 20", status=3)


def test_a_query_attack_is_judged_too():
    control = [0] * 99, {"control": True}
    old, new = (
        run_of([0] * 99, noise=control, square=([answer] * 99, {"queries": 5})) for answer in (0, 1)
    )
    assert [found.attack for found in zqba.report(old, new).worse_by(5)] == ["square"]


def test_a_worst_case_of_zero_does_not_hide_a_plainly_worse_model():
    old, new = (run_of([0] * 50 + [answer] * 50, refined=([1] * 100, {})) for answer in (0, 1))
    assert zqba.report(old, old).worse_by(5) == zqba.report(new, old).worse_by(5) == []
    with pytest.raises(zqba.InputError, match=r"50\.0 points worse on clean"):
        zqba.report(old, new).worse_by(5)


@pytest.mark.parametrize(
    ("both", "second", "reason"),
    [
        ({"use_labels": False}, {}, "labels"),
        ({}, {"min_ssim": 0.6, "max_linf": 60}, "differ in max_linf, min_ssim"),
        ({}, {"seed": 1}, "differ in seed"),
        ({}, {"controls": False}, "only one run has the attacks checkerboard, noise"),
        (
            {"attack": "refined", "surrogate": "models.py:surrogate"},
            {"steps": 2},
            "differ in steps",
        ),
        (
            {"attack": "refined", "surrogate": "models.py:surrogate"},
            {"surrogate": "models.py:target"},
            "differ in surrogates",
        ),
    ],
)
def test_unlike_runs_get_no_verdict_and_the_reason(
    project, run_command, other_net, both, second, reason
):
    worse = copy.deepcopy(other_net)
    worse.head.bias.data[0] += 1000
    options = {"attack": "learned", "min_ssim": 0.99, "steps": 1, "checks": False} | both
    zqba.evaluate("images", other_net, output="a", **options)
    zqba.evaluate("images", worse, output="b", **options | second)
    shown = run_command("report a b -o both.html").stdout
    for text in (shown, (project / "both.html").read_text()):
        assert reason in text
        assert "is better" not in text
    assert reason in run_command("report a b --fail-if-worse 5", status=2).stderr


def obstacles_between(*records):
    runs = runs_with(0, 0, 9)
    for run, record in zip(runs, records, strict=True):
        run.settings["attacks"] = [{"name": "learned", "min_ssim": 0.95} | record]
    return zqba.report(*runs).obstacles


@pytest.mark.parametrize(
    ("older", "newer", "differing"),
    [
        ({}, {"min_jod": 9.5}, "min_jod"),
        ({"min_jod": 9}, {"min_jod": 9.5}, "min_jod"),
        ({}, {"criterion": "TopK(k=5)"}, "criterion"),
        ({}, {"criterion": "Misclassification()"}, None),
        ({}, {"keeps_budget": True, "defences": [], "bank": None, "surrogates": []}, None),
    ],
)
def test_any_new_limit_or_criterion_makes_runs_unlike(older, newer, differing):
    expected = [f"the attacks differ in {differing}"] if differing else []
    assert obstacles_between(older, newer) == obstacles_between(newer, older) == expected


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (("a", [-1, 1]), ("b", [-1, 1]), True),
        (("a", [-1, 1]), ("b", [-1, 1.0001]), True),  # As on another machine.
        (("a", [-1, 1]), ("a", [-1, 1.1]), False),  # As with other biases.
        (("a", [-1, 1]), ("a", None), False),
        (("a", None), ("a", None), True),
        (("a", None), ("b", None), False),
    ],
)
def test_surrogates_are_the_same_if_they_respond_alike(first, second, same):
    records = (
        {"surrogates": [{"preprocessing": {}, "fingerprint": fingerprint, "response": response}]}
        for fingerprint, response in (first, second)
    )
    assert obstacles_between(*records) == ([] if same else ["the attacks differ in surrogates"])


def test_stored_runs_are_compared_and_gated_without_importing_torch(old_and_new):
    program = "import sys, zqba; zqba.report('new', 'old').worse_by(5); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "torch" not in imported


def test_a_model_does_not_win_because_its_rival_was_the_surrogate():
    known = run_of([0] * 50, refined=([1] * 50, {"white_box": True}))
    unknown = run_of([0] * 50, refined=([0] * 50, {}))
    with pytest.raises(zqba.InputError, match="prepared on model itself"):
        zqba.report(known, unknown).worse_by(5)


def test_another_version_is_compared_only_if_it_made_the_same_images():
    old = run_of([0] * 99, learned=([0] * 99, {}))
    for psnr, obstacles in ((30.0, 0), (31.0, 1)):
        new = run_of([0] * 99, learned=([0] * 99, {"psnr": psnr}))
        new.settings["versions"] = {"zqba": "9"}
        assert len(zqba.report(old, new).obstacles) == obstacles


def test_runs_on_other_images_are_not_compared(project, run_command, data):
    run_command(f"{EVALUATE}target -o a")
    run_command(f"{EVALUATE}target -o fewer --limit 9")
    PIL.Image.fromarray(data[0][3]).save("images/0/000.png")
    run_command(f"{EVALUATE}target -o edited")
    for other in ("fewer", "edited"):
        assert "same images" in run_command(f"report a {other}", status=2).stderr


def test_a_defence_is_compared_only_with_the_same_one(project, run_command):
    run_command(f"{EVALUATE}target --defence jpeg --defence bits -o a")
    run_command(f"{EVALUATE}surrogate --defence blur --defence jpeg -o b")
    comparison = zqba.report("a", "b")
    assert [difference.targets for difference in gated_differences(comparison)] == [
        ("models.py:target", "models.py:surrogate"),
        ("models.py:target + jpeg:75", "models.py:surrogate + jpeg:75"),
    ]
    assert "models.py:target + bits:4" in " ".join(comparison.notes)
    assert "bits:4" in run_command("report a b --fail-if-worse 50", status=2).stderr

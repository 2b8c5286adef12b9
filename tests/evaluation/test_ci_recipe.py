"""The workflow in docs/gates.md, run as GitHub would run its steps."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml
from support import ROOT

WORKFLOW = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/gates.md").read_text("utf-8"), re.DOTALL)
(JOB,) = yaml.safe_load(WORKFLOW[1])["jobs"].values()
EVALUATE, REPORT = (step["run"] for step in JOB["steps"] if step.get("run", "").startswith("zqba"))
QUICK = "--attack learned --min-ssim 0.99 --no-checks"
MODELS = """
build = target
def broken():
    net = target()
    net.head.bias.data[0] += 1000
    return net
"""


@pytest.mark.parametrize(
    ("model", "options", "status", "outcome"),
    [
        ("build", "", 0, "The gate passed."),
        ("broken", "", 1, "The gate failed."),
        ("build", "--seed 1", 2, "The gate cannot tell."),
    ],
)
def test_the_workflow_gates_and_writes_a_summary(
    project, run_command, model, options, status, outcome
):
    (project / "images").rename("photos")
    (project / "model.py").write_text((project / "models.py").read_text() + MODELS)
    evaluate = f"{EVALUATE.removeprefix('zqba')} {QUICK}"
    run_command(evaluate)
    shutil.move("run", "baseline")
    run_command(f"{evaluate.replace(':build', f':{model}')} {options}")

    script = f'zqba() {{ {shlex.quote(sys.executable)} -m zqba "$@"; }}\n{REPORT}'
    summary = project / "step summary"
    environment = os.environ | {"GITHUB_STEP_SUMMARY": str(summary)}
    assert subprocess.run(["bash", "-e", "-c", script], env=environment).returncode == status
    text = summary.read_text("utf-8")
    assert text.startswith("### zqba")
    assert "| worst case |" in text
    assert text.strip().rpartition("\n\n")[2].startswith(f"**{outcome}**")
    assert (project / JOB["steps"][-1]["with"]["path"].split()[-1]).exists()

"""The script that checks a real card, with small programs in place of its stages."""

import json
import sys

import pytest
import torch

from scripts.check_gpu import GRACE_SECONDS, Stage, run_all, stages
from tests.cuda.processes import run_without_interpreter


def python(name, program, seconds=60):
    return Stage(name, seconds, [sys.executable, "-c", program])


def results(folder):
    summary = json.loads((folder / "summary.json").read_text())
    return {name: entry["result"] for name, entry in summary.items()}


def test_the_stages_fit_in_eight_minutes(tmp_path):
    assert sum(stage.seconds for stage in stages(tmp_path)) < 8 * 60


def test_a_failure_is_reported_and_the_later_stages_still_run(tmp_path):
    planned = [
        python("first", "pass"),
        python("failing", "raise SystemExit(3)"),
        Stage("absent", 60, [str(tmp_path / "tool")]),
        python("last", "print('reached')"),
    ]
    assert not run_all(planned, tmp_path)
    assert results(tmp_path) == {
        "first": "passed",
        "failing": "failed with status 3",
        "absent": f"could not find {tmp_path / 'tool'}",
        "last": "passed",
    }
    assert (tmp_path / "last.log").read_text() == "reached\n"
    assert run_all([planned[0], planned[-1]], tmp_path)


def test_a_stage_that_hangs_is_ended(tmp_path):
    assert not run_all(
        [python("hanging", "import signal; signal.pause()", GRACE_SECONDS)], tmp_path
    )
    assert results(tmp_path) == {"hanging": "timed out"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_card_nothing_counts_as_passed(tmp_path):
    process = run_without_interpreter("scripts/check_gpu.py", str(tmp_path))
    assert process.returncode == 1
    assert "torch finds no CUDA device" in process.stdout
    assert list(results(tmp_path).values()) == ["failed with status 1", *["not run"] * 4]

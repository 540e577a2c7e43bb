"""The table that ends a sweep."""

import math
import sys
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from m3n_torch.cli.tables import figure, table
from m3n_torch.training.files import write_text
from m3n_torch.training.folder import RunFolder


class SweepSummary(Callback):
    """Prints a sweep's runs, best first, and fails the command if any of them failed."""

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        root = Path(config.hydra.sweep.dir)
        runs = RunFolder.of_sweep(root)
        summary = summarise(runs, root)
        write_text(root / "summary.txt", summary + "\n")
        print(f"\n{summary}")
        if failed := sum(bool(run.status()["error"]) for run in runs):
            sys.exit(f"error: {failed} of {len(runs)} runs failed")


def summarise(runs: list[RunFolder], root: Path) -> str:
    """The runs by falling validation score, with the options that tell them apart."""
    runs = sorted(runs, key=_place)
    statuses = [run.status() for run in runs]
    monitors = sorted({status["monitor"] for status in statuses if "monitor" in status})
    columns = [f"{name}/{monitor}" for monitor in monitors for name in ("val", "test")]

    rows = [["run", "options", *columns, ""]]
    for run, status in zip(runs, statuses, strict=True):
        options = [
            option
            for option in status["overrides"]
            if not all(option in other["overrides"] for other in statuses)
        ]
        metrics = {} if status["error"] else run.metrics()
        failure = f"failed: {status['error'].splitlines()[0]}" if status["error"] else ""
        figures = [figure(metrics.get(column)) for column in columns]
        rows.append([str(run.path.relative_to(root)), " ".join(options), *figures, failure])
    unranked = "\nNot ranked, as no run had validation data: set data.val or data.val_fraction."
    return table(rows) + (unranked if monitors and runs[0].score() is None else "")


def _place(run: RunFolder) -> tuple[bool, float]:
    score = run.score()
    return bool(run.status()["error"]), math.inf if score is None else -score

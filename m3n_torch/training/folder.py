"""What a run leaves on disk."""

import json
import shutil
from pathlib import Path
from typing import Any

from m3n_torch.training.files import PARTIAL_PREFIX, write_json


class RunFolder:
    """The files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.last = path / "checkpoints" / "last.ckpt"
        self.best = path / "checkpoints" / "best.ckpt"
        self._metrics = path / "metrics.json"
        self._status = path / "status.json"

    @classmethod
    def find(cls, root: Path) -> list["RunFolder"]:
        """The runs that were started in or below `root`."""
        return [cls(status.parent) for status in sorted(root.rglob("status.json"))]

    def metrics(self) -> dict[str, float]:
        """The final figures, or nothing if the run has not finished."""
        return _read(self._metrics)

    def save_metrics(self, metrics: dict[str, float]) -> None:
        write_json(self._metrics, metrics)

    def status(self) -> dict[str, Any]:
        """The run's `overrides`, its `monitor` metric and its `error`, as far as they are known."""
        return _read(self._status)

    def note(self, **status: Any) -> None:
        """Update the status."""
        write_json(self._status, self.status() | status)

    def score(self, split: str) -> float | None:
        """The monitored metric of the kept weights, if the run finished and has that split."""
        status = self.status()
        key = f"{split}/{status.get('monitor')}"
        return None if status.get("error") else self.metrics().get(key)

    def drop_partial_checkpoints(self) -> None:
        """Free the space that a run killed while saving left taken."""
        for partial in self.last.parent.glob(f"{PARTIAL_PREFIX}*"):
            shutil.rmtree(partial)


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}

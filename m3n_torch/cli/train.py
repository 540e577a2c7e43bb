"""`m3n-train`."""

import logging
import math
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from m3n_torch.cli import worker
from m3n_torch.cli.command import USER_ERRORS, Settings, command, require_count
from m3n_torch.core.errors import InputError
from m3n_torch.training.files import write_text
from m3n_torch.training.folder import RunFolder

log = logging.getLogger(__name__)


@command("train")
def main(settings: Settings) -> float | None:
    """Train one model. Returns its validation score, for a sweeper to maximise."""
    hydra = HydraConfig.get()
    folder = RunFolder(Path(hydra.runtime.output_dir))
    _check_folder(folder, settings)
    folder.note(overrides=list(hydra.overrides.task), error=None)
    try:
        _train(settings, folder)
    except Exception as error:
        expected = isinstance(error, USER_ERRORS)
        folder.note(error=str(error) if expected else repr(error))
        if hydra.mode is not RunMode.MULTIRUN:
            raise
        # The sweep goes on, and its closing table reports the failure.
        log.error("run failed: %s", error, exc_info=not expected)
        return -math.inf
    return folder.score()


def _check_folder(folder: RunFolder, settings: Settings) -> None:
    """Refuse, before anything is written, to spoil an earlier run."""
    if not settings["resume"] and (folder.last.exists() or folder.best.exists()):
        raise InputError(
            f"{folder.path} already holds a run: add resume=true to continue it, "
            "or choose another output"
        )
    if settings["resume"] and folder.last.exists():
        from m3n_torch.cli.job import check_resumable

        check_resumable(settings, folder)


def _train(settings: Settings, folder: RunFolder) -> None:
    require_count(settings, "seed", least=0)
    require_count(settings, "save_every", least=1)
    require_count(settings, "patience", least=1, optional=True)
    write_text(folder.config, OmegaConf.to_yaml(settings))
    if worker.is_needed(settings["trainer"]):
        worker.launch(folder)
    else:
        from m3n_torch.cli.job import run

        run(settings, folder)


if __name__ == "__main__":
    main()

"""What the commands share: their configs, and short messages for users' mistakes."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import hydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from m3n_torch.core.errors import InputError

Settings = dict[str, Any]

USER_ERRORS = (InputError, OSError)
"""Faults that a message explains. Anything else is a bug, and keeps its traceback."""

# A wheel carries the configs inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def command(name: str) -> Callable[[Callable[[Settings], Any]], Callable[[], None]]:
    """Make a Hydra application of a function that takes `conf/<name>.yaml` as plain values."""

    def decorate(function: Callable[[Settings], Any]) -> Callable[[], None]:
        def task(config: DictConfig) -> Any:
            try:
                return function(_resolve(config))
            except USER_ERRORS as error:
                if os.environ.get("HYDRA_FULL_ERROR") == "1":
                    raise
                sys.exit(f"error: {error}")

        application = hydra.main(str(CONFIG_FOLDER), name, version_base="1.3")(task)
        return functools.wraps(function)(application)

    return decorate


def require_count(settings: Settings, name: str, *, least: int, optional: bool = False) -> None:
    """Refuse a setting that is not a whole number from `least` up."""
    value = settings[name]
    if not ((type(value) is int and value >= least) or (optional and value is None)):
        raise InputError(f"{name} must be a whole number, {least} or more, got {value!r}")


def _resolve(config: DictConfig) -> Settings:
    try:
        return cast(Settings, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise InputError(f"this command needs {error.full_key}=...") from error
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error

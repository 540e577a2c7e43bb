"""What the commands share: their configs, and short messages for users' mistakes."""

import functools
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.utils import env_override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from m3n_torch.core.errors import InputError, UnsupportedError

Settings = dict[str, Any]

USER_ERRORS = (InputError, UnsupportedError, OSError, HydraException, OmegaConfBaseException)
"""Faults that a message explains. Anything else is a bug, and keeps its traceback."""

# A wheel carries the configs inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def command(name: str) -> Callable[[Callable[[Settings], Any]], Callable[[], None]]:
    """Make a Hydra application of a function that takes `conf/<name>.yaml` as plain values."""

    def decorate(function: Callable[[Settings], Any]) -> Callable[[], None]:
        @functools.wraps(function)
        def main() -> None:
            expected = () if os.environ.get("HYDRA_FULL_ERROR") == "1" else USER_ERRORS

            def task(config: DictConfig) -> Any:
                collect_rarely()
                with _exit_on(expected):
                    return function(_resolve(config))

            # Hydra would print a traceback for some mistakes of its own. This makes it raise them.
            with _exit_on(expected), env_override({"HYDRA_FULL_ERROR": "1"}):
                hydra.main(str(CONFIG_FOLDER), name, version_base="1.3")(task)()

        return main

    return decorate


def collect_rarely() -> None:
    """Imports and data make millions of lasting objects, which the collector would keep walking."""
    gc.set_threshold(50_000)


def require(settings: Settings, **kinds: type) -> None:
    """Refuse a setting of another type."""
    for name, kind in kinds.items():
        if type(settings[name]) is not kind:
            raise InputError(f"{name} must be a {kind.__name__}, got {settings[name]!r}")


def path_of(settings: Settings, name: str) -> Path:
    """A setting as a path. The shell leaves a `~` after `name=` alone."""
    return Path(str(settings[name])).expanduser()


def flatten(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted name."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


@contextmanager
def _exit_on(errors: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        cause = error.__cause__ if isinstance(error, HydraException) else None
        detail = f"\n{cause}".rstrip().split("\n    full_key")[0] if cause else ""
        sys.exit(f"error: {error}{detail}")


def _resolve(config: DictConfig) -> Settings:
    try:
        return cast(Settings, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise InputError(f"this command needs {error.full_key}=...") from error

"""What a config that came out of a file may build."""

import importlib
from collections.abc import Collection
from typing import Any

from torch import nn

from m3n_torch.core.errors import InputError
from m3n_torch.data.featurizers.base import Featurizer
from m3n_torch.data.source import DataSource

_SLOTS: dict[str, type] = {
    "data": DataSource,
    "data.featurizer": Featurizer,
    "model.featurizer": Featurizer,
    "model.encoder": nn.Module,
    "model.layer": nn.Module,
}
"""Where a config may name one of this package's classes, and of which kind."""


def check_config(node: Any, key: str, trust: Collection[str]) -> None:
    """Refuse a config under which Hydra would call anything but our classes and those in `trust`.

    Args:
        node: The config, as plain values.
        key: Its place in the whole config, such as "model".
        trust: Further `_target_` names that may be called, each spelt in full.
    """
    if isinstance(node, dict):
        if "_target_" in node:
            _check_target(node["_target_"], key, trust)
        for name, child in node.items():
            # Quoted, so that a name with a dot in it cannot pose as a slot.
            check_config(child, f"{key}.{name if str(name).isidentifier() else repr(name)}", trust)
    elif isinstance(node, list):
        for index, child in enumerate(node):
            check_config(child, f"{key}[{index}]", trust)
    elif isinstance(node, str):
        # Saved configs are resolved. Resolvers read the environment, and can build new targets.
        if "${" in node:
            raise InputError(f"the checkpoint's {key} holds an interpolation: {node!r}")
    elif not isinstance(node, int | float | None):
        raise InputError(f"the checkpoint's {key} is a {type(node).__name__}, not a plain value")


def _check_target(target: Any, key: str, trust: Collection[str]) -> None:
    if not (isinstance(target, str) and (target in trust or _is_own(target, _SLOTS.get(key)))):
        raise InputError(
            f"the checkpoint's {key} would call {target!r}, which is not one of m3n_torch's own "
            f'choices. If you trust the file, allow it with "trust=[{target!r}]"'
        )


def _is_own(target: str, kind: type | None) -> bool:
    module, _, name = target.rpartition(".")
    if kind is None or not f"{module}.".startswith(("m3n_torch.data.", "m3n_torch.nn.")):
        return False
    try:
        # Hydra follows attributes, and `our_module.torch.hub.load` would lead out of the package.
        found = getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError:
        return False
    return (
        isinstance(found, type)
        and issubclass(found, kind)
        and found.__module__.startswith("m3n_torch.")
    )

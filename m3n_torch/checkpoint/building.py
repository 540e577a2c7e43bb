"""From settings to objects, the same way for a new run and for a checkpoint."""

from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from m3n_torch.core.errors import InputError
from m3n_torch.data.source import DataSource
from m3n_torch.training.model import StructuredModel


def build(name: str, config: Any, /, **arguments: Any) -> Any:
    """Call the config's `_target_` with its settings and `arguments`.

    Raises:
        InputError: The target is missing or refuses the settings; `name` says which they are.
    """
    if not isinstance(config, dict) or "_target_" not in config:
        raise InputError(f"{name} must be a config with a _target_, got {config!r}")
    # The arguments bypass Hydra, which would read users' label names as interpolations.
    factory = build_nested(name, config | {"_partial_": True})
    try:
        return factory(**arguments)
    except InputError:
        raise
    except (ImportError, InstantiationException, RuntimeError, TypeError, ValueError) as error:
        raise _refusal(name, error) from error


def build_nested(name: str, config: dict[str, Any]) -> Any:
    """The config with every `_target_` in it built."""
    try:
        return instantiate(config, _convert_="all")
    except InstantiationException as error:
        raise _refusal(name, error) from error


def build_model(config: dict[str, Any], source: DataSource) -> StructuredModel:
    """A new model of the sizes that a fitted source needs."""
    layer = build("model.layer", config.get("layer"), **source.layer_arguments())
    sizes = {"output_size": layer.input_size, **source.encoder_arguments()}
    return StructuredModel(build("model.encoder", config.get("encoder"), **sizes), layer)


def _refusal(name: str, error: BaseException) -> InputError:
    while isinstance(error, InstantiationException) and error.__cause__:
        error = error.__cause__
    return error if isinstance(error, InputError) else InputError(f"{name}: {error}")

"""Any Hugging Face encoder, read at the first subword of each word."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from m3n_torch.core.errors import InputError


@contextmanager
def hugging_face(name: str) -> Iterator[Any]:
    """Yield the `transformers` module, and report a failure to load `name` as an input error."""
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            'Hugging Face encoders need an extra: run pip install ".[huggingface]" in a clone'
        ) from error
    try:
        yield transformers
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the Hugging Face model {name!r}: {error}") from error


def _without_code(setting: Any) -> Any:
    """Drop the settings that pick an implementation, since they can name code to download."""
    if not isinstance(setting, dict):
        return setting
    return {
        key: _without_code(value)
        for key, value in setting.items()
        if "implementation" not in str(key) and key != "auto_map"
    }


def _freeze(model: Any, count: int) -> None:
    """Freeze the parameters that are registered before those of layer `count`."""
    depth = model.config.num_hidden_layers
    stacks = [part for part in model.modules() if isinstance(part, nn.ModuleList)]
    layers = next((stack for stack in stacks if len(stack) == depth), nn.ModuleList())
    if not 0 <= count <= len(layers):
        raise InputError(f"frozen_layers must be from 0 to {len(layers)}, got {count}")
    first_trained = next(layers[count:].parameters(), None)
    for parameter in takewhile(lambda other: other is not first_trained, model.parameters()):
        parameter.requires_grad_(False)


class Transformer(nn.Module):
    """A Hugging Face model over the windows that the `Subwords` featurizer cuts.

    Args:
        config: The model's configuration, as from its `to_dict()`.
        output_size: Size of the vector made for each word.
        pretrained: Name or folder to load weights from. None leaves them random, for a checkpoint
            to fill in.
        dropout: Rate before the output layer.
        frozen_layers: If given, the embeddings and this many of the lowest layers are not trained,
            and the backward pass stops above them.
    """

    def __init__(
        self,
        config: dict[str, Any],
        output_size: int,
        pretrained: str | None = None,
        dropout: float = 0.1,
        frozen_layers: int | None = None,
    ) -> None:
        super().__init__()
        with hugging_face(pretrained or config["model_type"]) as transformers:
            models = transformers.AutoModel
            settings = transformers.AutoConfig.for_model(**_without_code(config))
            if pretrained is None:
                model = models.from_config(settings, trust_remote_code=False)
            else:
                model = models.from_pretrained(pretrained, config=settings, trust_remote_code=False)
        self.model = model.get_encoder() if settings.is_encoder_decoder else model
        self.model.float().train()
        if frozen_layers is not None:
            _freeze(self.model, frozen_layers)
        # The pooler never gets a gradient here, and DDP would wait for one.
        if pooler := getattr(self.model, "pooler", None):
            pooler.requires_grad_(False)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(settings.hidden_size, output_size)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, word_index: Tensor, mask: Tensor
    ) -> Tensor:
        """Encode windows `[W,S]`, and pick each word's place `[B,T]` among their W*S subwords."""
        hidden = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        word_index = torch.where(mask.bool(), word_index, 0)
        return self.output(self.dropout(nn.functional.embedding(word_index, hidden.flatten(0, 1))))

"""Decoding as a program that runs without this package: `torch.export` or ONNX."""

import json
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim

from m3n_torch.checkpoint.predictor import Predictor
from m3n_torch.core.errors import InputError
from m3n_torch.data.batching import Batch
from m3n_torch.training.files import replacing
from m3n_torch.training.model import StructuredModel

Tensors = dict[str, Tensor]
Shapes = dict[str, list[object]]

# The sizes of made-up examples: one batch is traced, and the other checks the result.
_TRACED, _CHECKED = (5, 7, 4), (11, 2, 9, 1, 6)


class Decoder(nn.Module):
    """Takes the tensors of a batch by name, and returns the best labelings."""

    def __init__(self, model: StructuredModel, batch: Batch) -> None:
        super().__init__()
        self.model = model
        self.inputs, self.layout = list(batch.inputs), list(batch.layout)

    def forward(self, **tensors: Tensor) -> Tensor:
        inputs = {name: tensors[name] for name in self.inputs}
        return self.model(inputs, {name: tensors[name] for name in self.layout}).argmax()


def export(predictor: Predictor, output: Path) -> Tensors:
    """Write the decoder with dynamic batch size and length, and return an example of its inputs.

    The suffix picks the format: .onnx or .pt2. The file is kept only if, loaded again, it decodes
    a batch of other sizes as the model does. It carries the data source's state as JSON.
    """
    write = {".onnx": _write_onnx, ".pt2": _write_program}.get(output.suffix)
    if write is None:
        raise InputError(f"output must end in .onnx or .pt2, got {output}")
    batches = [predictor.source.example_batch(sizes) for sizes in (_TRACED, _CHECKED)]
    traced, checked = (batch.inputs | batch.layout for batch in batches)
    shapes = {
        name: [
            Dim.AUTO if size == other else Dim.DYNAMIC
            for size, other in zip(tensor.shape, checked[name].shape, strict=True)
        ]
        for name, tensor in traced.items()
    }
    decoder = Decoder(predictor.model, batches[0]).eval()
    state = json.dumps(predictor.source.state_dict(), default=Tensor.tolist)

    with torch.no_grad(), replacing(output) as scratch:
        try:
            labels = write(decoder, traced, shapes, state, scratch)(**checked)
        except (InputError, OSError):
            raise
        except Exception as error:
            # The exporters and the runtime share no narrower base class.
            raise _refusal(predictor, output, str(error).strip().splitlines()[0]) from error
        if not torch.equal(labels, decoder(**checked)):
            raise _refusal(predictor, output, "the exported program decodes differently")
    return traced


def _write_program(
    decoder: Decoder, example: Tensors, shapes: Shapes, state: str, path: Path
) -> Callable[..., Tensor]:
    program = torch.export.export(decoder, (), example, dynamic_shapes={"tensors": shapes})
    torch.export.save(program, path, extra_files={"source.json": state})
    return torch.export.load(path).module()


def _write_onnx(
    decoder: Decoder, example: Tensors, shapes: Shapes, state: str, path: Path
) -> Callable[..., Tensor]:
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError("ONNX export needs an extra: pip install 'm3n-torch[onnx]'") from error
    program = torch.onnx.export(
        decoder,
        kwargs=example,
        dynamic_shapes={"tensors": shapes},
        input_names=list(example),
        output_names=["labels"],
        verbose=False,
    )
    assert program is not None
    program.model.metadata_props["source.json"] = state
    program.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def run(**tensors: Tensor) -> Tensor:
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        return torch.from_numpy(session.run(None, arrays)[0])

    return run


def _refusal(predictor: Predictor, output: Path, reason: str) -> InputError:
    model = predictor.model
    return InputError(
        f"{type(model.encoder).__name__} with {type(model.layer).__name__} cannot be exported to "
        f"{output.suffix} with dynamic batch size and length: {reason}"
    )

"""`m3n-export`."""

from pathlib import Path

from m3n_torch.cli.command import Settings, command
from m3n_torch.training.files import check_not_an_input


@command("export")
def main(settings: Settings) -> None:
    """Write a checkpoint's decoder for ONNX Runtime or `torch.export.load`."""
    from m3n_torch.checkpoint import load
    from m3n_torch.checkpoint.exporting import export

    checkpoint, output = Path(str(settings["checkpoint"])), Path(str(settings["output"]))
    check_not_an_input(output, checkpoint)
    example = export(load(checkpoint, trust=settings["trust"]), output)
    print(f"wrote {output}, which takes inputs such as")
    for name, tensor in example.items():
        print(f"  {name}: {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}")


if __name__ == "__main__":
    main()

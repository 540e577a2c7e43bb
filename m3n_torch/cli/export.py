"""`m3n-export`."""

from m3n_torch.cli.command import Settings, command, path_of, require
from m3n_torch.training.files import check_not_an_input


@command("export")
def main(settings: Settings) -> None:
    """Write a checkpoint's decoder for ONNX Runtime or `torch.export.load`."""
    require(settings, trust=list)
    checkpoint, output = path_of(settings, "checkpoint"), path_of(settings, "output")
    check_not_an_input(output, checkpoint)

    from m3n_torch.checkpoint import load
    from m3n_torch.checkpoint.exporting import export

    example = export(load(checkpoint, trust=settings["trust"]), output)
    print(f"wrote {output}, which takes inputs such as")
    for name, tensor in example.items():
        print(f"  {name}: {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}")


if __name__ == "__main__":
    main()

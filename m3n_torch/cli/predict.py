"""`m3n-predict`."""

from pathlib import Path

from m3n_torch.cli.command import Settings, command
from m3n_torch.training.files import check_not_an_input


@command("predict")
def main(settings: Settings) -> None:
    """Copy a file with a checkpoint's predictions added."""
    from m3n_torch.checkpoint import load

    checkpoint, input, output = (Path(str(settings[k])) for k in ("checkpoint", "input", "output"))
    check_not_an_input(output, checkpoint)
    predictor = load(
        checkpoint, device=settings["device"], trust=settings["trust"], data=settings["data"]
    )
    count = predictor.predict_file(
        input, output, marginals=settings["marginals"], k_best=settings["k_best"]
    )
    print(f"wrote {count} examples to {output}")


if __name__ == "__main__":
    main()

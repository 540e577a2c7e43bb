"""`m3n-evaluate`."""

import json
from pathlib import Path

from m3n_torch.cli.command import Settings, command
from m3n_torch.cli.tables import metrics_table
from m3n_torch.core.errors import InputError
from m3n_torch.training.files import check_not_an_input, write_text


@command("evaluate")
def main(settings: Settings) -> None:
    """Score a checkpoint on labelled data."""
    from m3n_torch.checkpoint import load
    from m3n_torch.training.data import SourceDataModule
    from m3n_torch.training.module import StructuredModule
    from m3n_torch.training.run import evaluate, make_trainer

    split, data = settings["split"], settings["data"]
    if split not in ("train", "val", "test"):
        raise InputError(f"split must be train, val or test, got {split!r}")
    if settings["input"] is not None:
        data[split] = str(settings["input"])
    checkpoint = Path(str(settings["checkpoint"]))
    output = None if settings["output"] is None else Path(str(settings["output"]))
    if output is not None:
        check_not_an_input(output, checkpoint, Path(str(data.get(split))))

    trainer = make_trainer(**settings["trainer"], devices=1, logger=False)
    predictor = load(checkpoint, trust=settings["trust"], data=data)
    module = StructuredModule(predictor.model, predictor.source)
    metrics = evaluate(trainer, module, SourceDataModule(predictor.source), [split])
    print(metrics_table(metrics, per_type=True))
    if output is not None:
        write_text(output, json.dumps(metrics, indent=2) + "\n")


if __name__ == "__main__":
    main()

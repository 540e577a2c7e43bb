"""Time a step of `m3n-train` against the same step in a bare loop.

    python scripts/benchmark_training.py experiment=ocr_linear data.batch_size=1

The arguments are those of `m3n-train`. After each epoch of the real run, the bare loop trains the
same model for one more, so the run's scores mean nothing.
"""

import statistics
import sys
import tempfile
import time

from pytorch_lightning import Callback, Trainer

from m3n_torch.cli.train import main
from m3n_torch.training.model import on_device
from m3n_torch.training.module import StructuredModule
from m3n_torch.training.sgd import AveragedSGD


class StepTimer(Callback):
    """Alternates Lightning's epochs with bare ones, and prints the median time of their steps."""

    def __init__(self) -> None:
        self.times: dict[str, list[float]] = {"m3n-train": [], "bare loop": []}

    def on_train_epoch_start(self, trainer: Trainer, module: StructuredModule) -> None:
        self.started = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, module: StructuredModule) -> None:
        self.record("m3n-train", trainer)
        (optimizer,) = trainer.optimizers
        if isinstance(optimizer, AveragedSGD):
            optimizer.train()
        for batch in module.source.training_batches(epoch=trainer.current_epoch):
            batch = on_device(batch, module.device)
            optimizer.zero_grad()
            loss = module.loss(module(batch), batch.gold) / batch.global_size
            loss.backward()
            optimizer.step()
        loss.item()
        self.record("bare loop", trainer)

    def on_train_end(self, trainer: Trainer, module: StructuredModule) -> None:
        for name, times in self.times.items():
            print(f"{name}: {1000 * statistics.median(times):.2f} ms a step")

    def record(self, name: str, trainer: Trainer) -> None:
        now = time.perf_counter()
        self.times[name].append((now - self.started) / trainer.num_training_batches)
        self.started = now


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.argv += [
            f"output='{folder}'",
            "plots=false",
            "trainer.max_epochs=5",
            "+trainer.limit_val_batches=0",
            "+trainer.callbacks=[{_target_:__main__.StepTimer}]",
        ]
        main()

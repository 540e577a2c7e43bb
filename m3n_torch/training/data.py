"""A data source as Lightning sees it."""

from collections.abc import Iterator

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer

from m3n_torch.data.batching import Batch, Batches
from m3n_torch.data.source import DataSource
from m3n_torch.training.model import on_device


class SourceDataModule(LightningDataModule):
    """Gives each rank its share of a fitted source's batches, with no example repeated.

    Args:
        source: A source after `fit` or `load_state_dict`.
        seed: Fixes the order of examples and the dropout of every epoch.

    Attributes:
        test_split: The split that `Trainer.test` runs on.
    """

    trainer: Trainer

    def __init__(self, source: DataSource, seed: int = 0) -> None:
        super().__init__()
        self.source = source
        self.seed = seed
        self.test_split = "test"

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.source.split("val") is None:
            self.trainer.limit_val_batches = 0

    def train_dataloader(self) -> "EpochBatches":
        return EpochBatches(self.source, self.trainer, self.seed)

    def val_dataloader(self) -> "EvaluationBatches":
        return self._evaluation_batches("val")

    def test_dataloader(self) -> "EvaluationBatches":
        return self._evaluation_batches(self.test_split)

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        return on_device(batch, device)

    def _evaluation_batches(self, split: str) -> "EvaluationBatches":
        rank, world_size = self.trainer.global_rank, self.trainer.world_size
        return EvaluationBatches(
            self.source.evaluation_batches(split, rank=rank, world_size=world_size)
        )


class EpochBatches:
    """The training batches of whichever epoch the trainer is in.

    All that is random in an epoch follows from the seed, the epoch and the rank, so a resumed run
    repeats an unbroken one without saving the state of any generator.
    """

    def __init__(self, source: DataSource, trainer: Trainer, seed: int) -> None:
        self.source = source
        self.trainer = trainer
        self.seed = seed
        self.length = len(source.training_batches())

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        # A generator: Lightning calls iter() before it has restored the epoch, and next() after.
        epoch, rank = self.trainer.current_epoch, self.trainer.global_rank
        torch.manual_seed(np.random.SeedSequence([self.seed, epoch, rank]).generate_state(1)[0])
        yield from self.source.training_batches(
            seed=self.seed, epoch=epoch, rank=rank, world_size=self.trainer.world_size
        )


class EvaluationBatches:
    """Hides that batches are a sequence, which Lightning would take for several loaders."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)

"""When checkpoints are written, and how, so that a killed run can go on."""

from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, EarlyStopping, ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from m3n_torch.training.files import replacing


class AtomicCheckpointIO(TorchCheckpointIO):
    """Replaces a checkpoint in one rename.

    Lightning's own writer stages the file in the system's temporary folder, and copies it over
    the old one when that is on another file system.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with replacing(Path(path)) as scratch:
            torch.save(checkpoint, scratch)


class LastCheckpoint(Checkpoint):
    """Keeps all that resuming needs in one file, written every `every` epochs and at the end."""

    def __init__(self, path: Path, every: int) -> None:
        self.path = path
        self.every = every

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epochs = trainer.current_epoch + 1
        ending = epochs == trainer.max_epochs or trainer.global_step == trainer.max_steps
        if epochs % self.every == 0 or ending or trainer.should_stop:
            trainer.save_checkpoint(self.path, weights_only=False)


class BestCheckpoint(ModelCheckpoint):
    """Keeps the weights with the highest validation score in one file."""

    # Lightning would format a key anew for every hook of every step.
    state_key = "best"

    def __init__(self, path: Path, monitor: str) -> None:
        super().__init__(
            path.parent,
            path.stem,
            monitor=monitor,
            mode="max",
            save_weights_only=True,
            save_on_train_epoch_end=False,
            enable_version_counter=False,
        )

    def state_dict(self) -> dict[str, Any]:
        # Lightning saves paths too, and forgets the best score when the run folder has moved.
        return {} if self.best_model_score is None else {"score": self.best_model_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        path = self.format_checkpoint_name({})
        self.best_model_path = self.kth_best_model_path = path
        self.best_model_score = self.kth_value = state_dict["score"]
        self.best_k_models = {path: state_dict["score"]}


class Patience(EarlyStopping):
    """Early stopping under which a run that had stopped does not train on when resumed."""

    def __init__(self, monitor: str, patience: int) -> None:
        super().__init__(monitor, patience=patience, mode="max", check_on_train_epoch_end=False)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "patience": self.patience})

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self.wait_count >= self.patience

"""Sequence labelling: everything but the file format."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchmetrics import Metric, MetricCollection

from m3n_torch.core import IGNORE
from m3n_torch.core.errors import InputError
from m3n_torch.data.batching import Batch, Batches, Split, group_examples
from m3n_torch.data.datasets import fetch
from m3n_torch.data.example import MAX_LENGTH, Example, Prediction
from m3n_torch.data.featurizers import Dense, Featurizer, Vocabulary
from m3n_torch.data.labels import Labels
from m3n_torch.data.options import at_least, one_of
from m3n_torch.data.prediction import decode, in_chunks, of_nothing
from m3n_torch.data.ragged import Ragged, lengths_of, padding_mask
from m3n_torch.data.source import DataSource, Model
from m3n_torch.metrics import ExactMatch, LabelAccuracy, RankLoss, SpanScores, ZeroOneLoss

Results = Iterable[tuple[Example, Prediction]]

_MODELS = {
    "tokens": "token_cnn, bilstm, char_bilstm, templates or transformer",
    "arrays": "linear, mlp or image_cnn",
}
_SEQUENCES = {
    "tokens": "a list of tokens, each a string or a tuple of strings",
    "arrays": "an array of numbers",
}


class SequenceSource(DataSource):
    """Labelled sequences in files. A subclass defines `read`, and `write` if it can predict.

    Args:
        train: The training file.
        val: The validation file. Without one, `val_fraction` of the training examples is used.
        test: The test file.
        dataset: A public data set that supplies the files that are not named.
        encoding: The encoding of text files.
        val_fraction: Share of the training examples to hold out, rounded down.
        featurizer: How inputs become tensors. The model's configuration supplies it.
        scheme: BIO, IOB1, BIOES, BILOU or BMES; "auto" to tell from the training tags; or None if
            the tags do not mark spans.
        constrain: Whether the model is held to the scheme, in training and decoding. If not, gold
            tags out of its order get a warning rather than an error.
        strict_spans: Whether the span metric drops ill-formed spans. If not, it follows conlleval.
        rank_limit: If above 0, also measure the 0/1 loss, and the rank loss up to this rank.
        batching: The options of `DataSource`.
    """

    holds = "tokens"
    """What there is at each position: "tokens" or "arrays"."""

    labels: Labels

    def __init__(
        self,
        train: str | PathLike | None = None,
        val: str | PathLike | None = None,
        test: str | PathLike | None = None,
        *,
        dataset: str | None = None,
        encoding: str = "utf-8",
        val_fraction: float = 0.1,
        featurizer: Featurizer | None = None,
        scheme: str | None = "auto",
        constrain: bool = True,
        strict_spans: bool = False,
        rank_limit: int = 0,
        **batching: Any,
    ) -> None:
        super().__init__(**batching)
        if not (isinstance(val_fraction, int | float) and 0 <= val_fraction < 1):
            raise InputError(f"data.val_fraction must be from 0 to below 1, got {val_fraction!r}")
        try:
            "text".encode(encoding)
        except (LookupError, TypeError) as error:
            raise InputError(f"data.encoding={encoding} is not a text encoding") from error
        self.featurizer = featurizer or (Vocabulary() if self.holds == "tokens" else Dense())
        if self.featurizer.reads != self.holds:
            raise InputError(
                f"this model reads {self.featurizer.reads}, but the data holds {self.holds}: "
                f"set model= to {_MODELS[self.holds]}"
            )
        self.files = {"train": train, "val": val, "test": test}
        self.dataset = dataset
        self.encoding = encoding
        self.val_fraction = val_fraction
        self.scheme = scheme
        self.constrain = one_of("constrain", constrain)
        self.strict_spans = one_of("strict_spans", strict_spans)
        self.rank_limit = at_least(0, "data.rank_limit", rank_limit)
        self._read: dict[str, list[Example]] = {}

    @abstractmethod
    def read(self, path: Path, labelled: bool) -> Iterator[Example]:
        """Yield a file's examples: with tags if `labelled`, and ignoring any tags if not."""

    def write(self, path: Path, results: Results) -> None:
        """Write each example as it was read, with its prediction."""
        raise InputError(f"{type(self).__name__} cannot label files: it does not define write")

    def read_split(self, name: str) -> Iterable[Example]:
        """The labelled examples of a split, before any are held out."""
        file = self.files[name]
        if file is None and self.dataset is not None:
            file = fetch(self.dataset, name)
        return [] if file is None else self.read_file(file, name)

    def read_file(self, file: Any, option: str) -> list[Example]:
        """The labelled examples in the file that an option names."""
        if not isinstance(file, str | PathLike):
            raise InputError(f"data.{option} must be the path of one file, got {file!r}")
        examples = list(filter(len, self.read(Path(file).expanduser(), labelled=True)))
        if not examples:
            raise InputError(f"{file} holds no examples")
        return examples

    def examples(self, name: str) -> list[Example]:
        """The examples of a split. The held-out ones are the same for every seed."""
        if name == "test" or not self.val_fraction or self._all_examples("val"):
            return self._all_examples(name)
        pool = self._all_examples("train")
        held_out = np.random.default_rng(0).permutation(len(pool)) < int(
            self.val_fraction * len(pool)
        )
        return [pool[index] for index in np.flatnonzero(held_out == (name == "val"))]

    def fit(self) -> None:
        if not self._all_examples("train"):
            raise InputError("there is no training data: set data.train to a file")
        self._use(Labels.learn(self._all_examples("train"), self.scheme, self.constrain))
        self.featurizer.fit(self.examples("train"))

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "scheme": self.labels.scheme,
            "featurizer": self.featurizer.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._use(Labels(list(state["label_names"]), state["scheme"]))
        self.featurizer.state = state["featurizer"]

    def encoder_arguments(self) -> dict[str, Any]:
        return self.featurizer.encoder_arguments()

    def layer_arguments(self) -> dict[str, Any]:
        constraints = self.labels.constraints() if self.constrain else None
        return {**super().layer_arguments(), "constraints": constraints}

    def load_split(self, name: str) -> Split | None:
        examples = self.examples(name)
        if not examples:
            return None
        return self._encode(examples, self.labels.encode(examples, self.constrain))

    def metrics(self) -> MetricCollection:
        metrics: dict[str, Metric | MetricCollection] = {
            "accuracy": LabelAccuracy(),
            "exact_match": ExactMatch(),
        }
        if self.labels.scheme:
            metrics["spans"] = SpanScores(
                self.labels.gold_names, self.labels.scheme, strict=self.strict_spans
            )
        if self.rank_limit:
            metrics["zero_one_loss"] = ZeroOneLoss()
            metrics["rank_loss"] = RankLoss(self.rank_limit, len(self.label_names))
        return MetricCollection(metrics, compute_groups=False)

    def predict(
        self, model: Model, input: Path, output: Path, *, marginals: bool = False, k_best: int = 0
    ) -> int:
        count = 0

        def results() -> Results:
            nonlocal count
            for chunk in in_chunks(self.read(input, labelled=False), 16 * self.eval_max_tokens):
                count += sum(map(bool, chunk))
                yield from zip(chunk, self.answer(model, chunk, marginals, k_best), strict=True)
            if not count:
                raise InputError(f"{input} holds no examples")

        self.write(output, results())
        return count

    def label(self, model: Model, sequences: Iterable[Any]) -> list[list[str]]:
        """The best tags of each sequence: a list of tokens, of tuples of columns, or an array."""
        examples = []
        for number, sequence in enumerate(sequences, 1):
            try:
                examples.append(Example(self.as_inputs(sequence), origin=f"sequence {number}"))
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"sequence {number} must be {_SEQUENCES[self.holds]}, got {sequence!r:.60}"
                ) from error
        return [prediction.tags for prediction in self.answer(model, examples)]

    def as_inputs(self, sequence: Any) -> Any:
        """Turn an argument of `label` into an example's inputs, or raise `TypeError`."""
        if self.holds == "arrays":
            return np.atleast_1d(np.asarray(sequence).astype(float, casting="same_kind"))
        rows = [(token,) if isinstance(token, str) else tuple(token) for token in sequence]
        if isinstance(sequence, str) or not all(isinstance(text, str) for text in chain(*rows)):
            raise TypeError("not a list of tokens")
        return rows

    def answer(
        self, model: Model, examples: Sequence[Example], marginals: bool = False, k_best: int = 0
    ) -> list[Prediction]:
        """The model's prediction for each example, in the order given."""
        predictions = [of_nothing(len(self.label_names), marginals, k_best)] * len(examples)
        present = np.flatnonzero(lengths_of(examples))
        if len(present):
            split = self._encode([examples[index] for index in present.tolist()])
            groups = group_examples(split.sizes, None, self.eval_max_tokens)
            for group, batch in zip(groups, Batches(split, groups), strict=True):
                indices = present[group].tolist()
                rows = [examples[index] for index in indices]
                decoded = decode(model(batch), rows, self.label_names, marginals, k_best)
                for index, prediction in zip(indices, decoded, strict=True):
                    predictions[index] = prediction
        return predictions

    def sample(self, model: Model, count: int, max_length: int = 70) -> Results:
        """Predictions for a few short test examples, evenly spread over the file."""
        short = [example for example in self.examples("test") if len(example) <= max_length]
        chosen = short[:: max(len(short) // count, 1)][:count]
        return zip(chosen, self.answer(model, chosen), strict=True)

    def show(self, model: Model, folder: Path) -> str:
        if self.holds != "tokens":
            return ""
        return "\n".join(
            " ".join(
                printable(row[0] if tag == "O" else f"{row[0]}/{tag}")
                for row, tag in zip(example.inputs, prediction.tags, strict=True)
            )
            for example, prediction in self.sample(model, count=3, max_length=20)
        )

    def example_batch(self, sizes: Sequence[int]) -> Batch:
        examples = [Example(self.featurizer.made_up_inputs(size)) for size in sizes]
        return self._encode(examples).collate(np.arange(len(sizes)))

    def _use(self, labels: Labels) -> None:
        self.labels = labels
        self.label_names = labels.names
        self.monitor = "f1" if labels.scheme else "accuracy"

    def _all_examples(self, name: str) -> list[Example]:
        if name not in self._read:
            self._read[name] = list(self.read_split(name))
        return self._read[name]

    def _encode(self, examples: Sequence[Example], gold: Ragged | None = None) -> Split:
        lengths = lengths_of(examples)
        if lengths.max() > MAX_LENGTH:
            raise max(examples, key=len).too_long()
        encoded = self.featurizer.encode(examples)

        def collate(indices: np.ndarray) -> Batch:
            layout = {"mask": torch.from_numpy(padding_mask(lengths[indices]))}
            labels = None if gold is None else gold.padded(indices, fill=IGNORE)
            return Batch(encoded.collate(indices) | layout, layout, labels)

        return Split(encoded.sizes, collate)


def printable(text: str) -> str:
    """Escape control characters, which a terminal would obey."""
    return text if text.isprintable() else repr(text)[1:-1]

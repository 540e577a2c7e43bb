"""`data=arrays`: sequences of dense features in a NumPy .npz file."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from m3n_torch.core import IGNORE
from m3n_torch.core.errors import InputError
from m3n_torch.data.example import Example
from m3n_torch.data.files import READ_ERRORS, unreadable
from m3n_torch.data.ragged import Ragged
from m3n_torch.data.sequence import Results, SequenceSource


class _Archive(NamedTuple):
    """A file's arrays, and `[N,T]` true at the kept positions if they are padded."""

    arrays: dict[str, np.ndarray]
    mask: np.ndarray | None

    def flatten(self, values: np.ndarray) -> np.ndarray:
        return values if self.mask is None else values[self.mask]

    def restore(self, values: np.ndarray, fill: Any) -> np.ndarray:
        if self.mask is None:
            return values
        padded = np.full(self.mask.shape + values.shape[1:], fill, values.dtype)
        padded[self.mask] = values
        return padded


class Arrays(SequenceSource):
    """An archive of `features`, `labels` (whole numbers or strings) and `lengths [N]`.

    The sequences lie end to end (`features [sum(lengths),...]`) or are padded
    (`features [N,T,...]`). Padded ones may have a `mask [N,T]` in place of `lengths`, or neither
    if they are all full.
    """

    holds = "arrays"

    def read(self, path: Path, labelled: bool) -> Iterator[Example]:
        arrays = _load(path, required=["features", "labels"] if labelled else ["features"])
        lengths, mask = _layout(path, arrays)
        archive = _Archive(arrays, mask)
        features = Ragged(archive.flatten(arrays["features"]), lengths)
        tags = Ragged(_tags(path, archive), lengths) if labelled else None
        for index in range(len(lengths)):
            own_tags = None if tags is None else tags[index].tolist()
            yield Example(features[index], own_tags, f"{path}, sequence {index + 1}", (), archive)

    def write(self, path: Path, results: Results) -> None:
        examples, answers = zip(*results, strict=True)
        archive = examples[0].record
        filled = [answer for answer in answers if answer.tags]
        numbered = all(name.isdecimal() and name == str(int(name)) for name in self.label_names)

        def labels(parts: list) -> np.ndarray:
            tags = np.concatenate(parts)
            if numbered:
                return archive.restore(np.where(tags == "_", str(IGNORE), tags).astype(int), IGNORE)
            return archive.restore(tags, "")

        added = {"predicted": labels([answer.tags for answer in filled])}
        if filled[0].marginals is not None:
            marginals = np.concatenate([answer.marginals for answer in filled])
            added["predicted_marginals"] = archive.restore(marginals, 0)
            added["predicted_label_names"] = np.array(self.label_names)
        if count := len(filled[0].k_best):
            ranked = [labels([answer.k_best[k][1] for answer in filled]) for k in range(count)]
            empty = [0.0] + [-np.inf] * (count - 1)
            added["predicted_k_best"] = np.stack(ranked)
            added["predicted_k_best_scores"] = np.array(
                [[score for score, _ in answer.k_best] or empty for answer in answers]
            )
        if taken := added.keys() & archive.arrays.keys():
            raise InputError(f"the input already has an array named {min(taken)!r}")
        # Not np.savez, which takes arrays named "file" or "allow_pickle" for its own options.
        with zipfile.ZipFile(path, "w") as output:
            for name, array in (archive.arrays | added).items():
                with output.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _load(path: Path, required: list[str]) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: np.asarray(array) for name, array in archive.items()}
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a whole .npz file, as numpy.savez writes") from error
    except ValueError as error:
        raise InputError(
            f"cannot read {path}: {error} (sequences of different lengths go end to end in one "
            "array of numbers, beside an array of `lengths`)"
        ) from error
    except (*READ_ERRORS, MemoryError) as error:
        raise unreadable(path, error) from error
    for name in required:
        if name not in arrays:
            raise InputError(f"{path} has no array named {name!r}; it has {list(arrays)[:20]}")
    return arrays


def _layout(path: Path, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
    """Each sequence's length, and the mask if the sequences are padded."""
    features, lengths, mask = arrays["features"], arrays.get("lengths"), arrays.get("mask")
    if features.dtype.kind not in "biuf" or features.ndim < 2 or 0 in features.shape[1:]:
        raise _mismatch(path, "features", "numbers of shape [total,D] or [N,T,D]", features)
    if lengths is not None:
        if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or (lengths < 0).any():
            raise _mismatch(path, "lengths", "whole numbers from 0 up, of shape [N]", lengths)
        lengths = lengths.astype(np.int64)
        if mask is None and len(features) == lengths.sum():
            return lengths, None
        if len(features) != len(lengths) or lengths.max(initial=0) > features.shape[1]:
            expected = f"of shape [{lengths.sum()},D] or [{len(lengths)},T,D] to fit 'lengths'"
            raise _mismatch(path, "features", expected, features)
    if features.ndim < 3:
        raise _mismatch(path, "features", "[N,T,D], or [total,D] beside 'lengths'", features)

    if mask is None:
        full = np.full(len(features), features.shape[1])
        mask = np.arange(features.shape[1]) < (full if lengths is None else lengths)[:, None]
    if mask.shape != features.shape[:2] or mask.dtype.kind not in "biuf":
        raise _mismatch(path, "mask", f"of shape {list(features.shape[:2])}", mask)
    mask = mask != 0
    if lengths is not None and (lengths != mask.sum(1)).any():
        raise InputError(f"{path}: 'mask' and 'lengths' disagree")
    return mask.sum(1), mask


def _tags(path: Path, archive: _Archive) -> np.ndarray:
    labels = archive.arrays["labels"]
    shape = archive.arrays["features"].shape[: 1 if archive.mask is None else 2]
    if labels.shape != shape or labels.dtype.kind not in "biufU":
        raise _mismatch(path, "labels", f"whole numbers or strings of shape {list(shape)}", labels)
    labels = archive.flatten(labels)
    if labels.dtype.kind == "U":
        return labels
    wrong = ~np.isfinite(labels) | (labels < 0) | (labels != np.floor(labels))
    if wrong.any():
        raise InputError(
            f"{path}: 'labels' holds {labels[wrong][0]} at a kept position. Labels are whole "
            "numbers from 0 up; mark padding with 'lengths' or 'mask'"
        )
    return labels.astype(np.int64).astype(str)


def _mismatch(path: Path, name: str, expected: str, array: np.ndarray) -> InputError:
    return InputError(
        f"{path}: {name!r} must be {expected}, got {array.dtype} of shape {list(array.shape)}"
    )

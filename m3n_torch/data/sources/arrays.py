"""`data=arrays`: sequences of dense features in a NumPy .npz file."""

import logging
import math
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from m3n_torch.core import IGNORE
from m3n_torch.core.errors import InputError
from m3n_torch.data.example import Example, Prediction
from m3n_torch.data.files import READ_ERRORS, unreadable
from m3n_torch.data.prediction import NO_TAG
from m3n_torch.data.ragged import Ragged
from m3n_torch.data.sequence import Results, SequenceSource

log = logging.getLogger(__name__)


class _Layout(NamedTuple):
    """Each sequence's length, and `[N,T]` true at the kept positions if they are padded."""

    path: Path
    lengths: np.ndarray
    mask: np.ndarray | None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an array with one value per position."""
        return (int(self.lengths.sum()),) if self.mask is None else self.mask.shape

    def restore(self, index: int, values: np.ndarray, fill: Any) -> np.ndarray:
        """Lay out a sequence's values as its features were."""
        if self.mask is None:
            return values
        padded = np.full(self.mask.shape[1:] + values.shape[1:], fill, values.dtype)
        padded[self.mask[index]] = values
        return padded


class _Rows:
    """Reads a .npy stream along its first axis, which NumPy can only load whole from an archive."""

    def __init__(self, file: IO[bytes]) -> None:
        short_header = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if short_header else npy.read_array_header_2_0
        self.shape, fortran_order, self.dtype = read_header(file)
        self.file = file
        self.whole = None
        if fortran_order:
            # No row of such an array lies in one piece.
            file.seek(0)
            self.whole = npy.read_array(file)

    def take(self, count: int) -> np.ndarray:
        if self.whole is not None:
            rows, self.whole = self.whole[:count], self.whole[count:]
            return rows
        shape = (count, *self.shape[1:])
        data = bytearray(self.file.read(math.prod(shape) * self.dtype.itemsize))
        return np.frombuffer(data, self.dtype).reshape(shape)


class _Spool:
    """A .npy file that is filled a sequence at a time, in each of its `layers` at once."""

    def __init__(self, file: IO[bytes], shape: tuple, dtype: np.dtype, layers: int) -> None:
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(file, header)
        self.file = file
        self.offset = file.tell()
        self.layer_size = math.prod(shape) * dtype.itemsize // layers

    def append(self, blocks: list[np.ndarray]) -> None:
        for layer, block in enumerate(blocks):
            self.file.seek(self.offset + layer * self.layer_size)
            self.file.write(block.tobytes())
        self.offset += blocks[0].nbytes


class Arrays(SequenceSource):
    """An archive of `features`, `labels` (whole numbers or strings) and `lengths [N]`.

    The sequences lie end to end (`features [sum(lengths),...]`) or are padded
    (`features [N,T,...]`). Padded ones may have a `mask [N,T]` in place of `lengths`, or neither
    if they are all full.
    """

    holds = "arrays"

    def read(self, path: Path, labelled: bool) -> Iterator[Example]:
        required = ["features", "labels"] if labelled else ["features"]
        with _opened(path, required) as archive, archive.zip.open("features.npy") as member:
            features = _Rows(member)
            labels = archive["labels"] if labelled else None
            layout = _layout(path, features, archive, self._looks_padded(features, labels))
            tags = None if labels is None else Ragged(_tags(layout, labels), layout.lengths)
            check_ends = layout.mask is not None and not {"lengths", "mask"} & {*archive.files}

            for index, length in enumerate(layout.lengths.tolist()):
                if layout.mask is None:
                    inputs = features.take(length)
                else:
                    inputs = features.take(1)[0][layout.mask[index]]
                origin = f"{path}, sequence {index + 1}"
                if check_ends and not inputs[-1].any():
                    check_ends = False
                    log.warning(
                        f"{origin} ends in zeros. If they are padding, add 'lengths' or 'mask'"
                    )
                own_tags = None if tags is None else tags[index].tolist()
                yield Example(inputs, own_tags, origin, (), (layout, index))

    def write(self, path: Path, results: Results) -> None:
        names = np.array([*self.label_names, NO_TAG])
        numbered = all(name.isdecimal() and name == str(int(name)) for name in self.label_names)

        def labels(layout: _Layout, index: int, tags: list[str]) -> np.ndarray:
            if not numbered:
                return layout.restore(index, np.array(tags, names.dtype), "")
            numbers = [IGNORE if tag == NO_TAG else int(tag) for tag in tags]
            return layout.restore(index, np.array(numbers, np.int64), IGNORE)

        def parts(layout: _Layout, index: int, prediction: Prediction) -> Iterator[tuple]:
            """Each added array's name, its whole shape, and this sequence's blocks of it."""
            yield "predicted", layout.shape, [labels(layout, index, prediction.tags)]
            if prediction.marginals is not None:
                marginals = layout.restore(index, prediction.marginals, 0)
                yield "predicted_marginals", (*layout.shape, marginals.shape[1]), [marginals]
            if k := len(prediction.k_best):
                scores, labelings = zip(*prediction.k_best, strict=True)
                ranked = [labels(layout, index, tags) for tags in labelings]
                yield "predicted_k_best", (k, *layout.shape), ranked
                yield "predicted_k_best_scores", (len(layout.lengths), k), [np.array(scores)]

        # An archive takes one member at a time, so the added ones wait on the output's disk.
        with ExitStack() as stack:
            spools: dict[str, _Spool] = {}
            for example, prediction in results:
                layout, index = example.record
                for name, shape, blocks in parts(layout, index, prediction):
                    if name not in spools:
                        file = stack.enter_context(TemporaryFile(dir=path.parent))
                        spools[name] = _Spool(file, shape, blocks[0].dtype, len(blocks))
                    spools[name].append(blocks)
            added = {name: spool.file for name, spool in spools.items()}
            if "predicted_marginals" in added:
                added["predicted_label_names"] = BytesIO()
                np.save(added["predicted_label_names"], np.array(self.label_names))
            _copy_with(layout.path, added, path)

    def _looks_padded(self, features: _Rows, labels: np.ndarray | None) -> bool:
        """Whether the labels, or else the model, have two axes before a position's features."""
        if labels is not None:
            return labels.ndim == 2
        input_shape = getattr(self.featurizer, "state", {}).get("input_shape")
        return input_shape is not None and len(features.shape) == len(input_shape) + 2


@contextmanager
def _opened(path: Path, required: list[str]) -> Iterator[Any]:
    """Yield the archive, and report a failure to read it as an input error."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            for name in required:
                if f"{name}.npy" not in archive:
                    names = archive.files[:20]
                    raise InputError(f"{path} has no array named {name!r}; it has {names}")
            yield archive
    except InputError:
        raise
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a whole .npz file, as numpy.savez writes") from error
    except (*READ_ERRORS, MemoryError) as error:
        raise unreadable(path, error) from error
    except ValueError as error:
        raise InputError(
            f"cannot read {path}: {error} (save arrays of numbers or of dtype str, not of objects)"
        ) from error


def _copy_with(input: Path, added: dict[str, IO[bytes]], output: Path) -> None:
    """Copy an archive's members without parsing them, and add some .npy files."""
    with zipfile.ZipFile(input) as source:
        if taken := [name for name in added if f"{name}.npy" in source.namelist()]:
            raise InputError(f"{input} already has an array named {taken[0]!r}")
        compression = source.getinfo("features.npy").compress_type
        kept = ((name, source.open(name)) for name in source.namelist())
        new = ((f"{name}.npy", file) for name, file in added.items())
        with zipfile.ZipFile(output, "w", compression) as target:
            try:
                for name, file in chain(kept, new):
                    with file, target.open(name, "w", force_zip64=True) as member:
                        file.seek(0)
                        shutil.copyfileobj(file, member)
            except (zipfile.BadZipFile, zlib.error) as error:
                raise unreadable(input, error) from error


def _layout(path: Path, features: _Rows, archive: Any, looks_padded: bool) -> _Layout:
    shape, lengths, mask = features.shape, archive.get("lengths"), archive.get("mask")
    if features.dtype.kind not in "biuf" or len(shape) < 2 or 0 in shape[1:]:
        expected = "numbers: [total,D] with the sequences end to end, or [N,T,D]"
        raise _mismatch(path, "features", expected, features)
    if lengths is not None:
        if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or (lengths < 0).any():
            raise _mismatch(path, "lengths", "whole numbers from 0 up, of shape [N]", lengths)
        lengths = lengths.astype(np.int64)
        fits_padded = shape[0] == len(lengths) and lengths.max(initial=0) <= shape[1]
        # Both layouts fit when the mean length is 1.
        if mask is None and shape[0] == lengths.sum() and not (fits_padded and looks_padded):
            return _Layout(path, lengths, None)
        if not fits_padded:
            expected = f"of shape [{lengths.sum()},D] or [{len(lengths)},T,D] to fit 'lengths'"
            raise _mismatch(path, "features", expected, features)
    if len(shape) < 3:
        raise _mismatch(path, "features", "[N,T,D], or [total,D] beside 'lengths'", features)

    if mask is None:
        full = np.full(shape[0], shape[1])
        mask = np.arange(shape[1]) < (full if lengths is None else lengths)[:, None]
    if mask.shape != shape[:2] or mask.dtype.kind not in "biuf":
        raise _mismatch(path, "mask", f"of shape {list(shape[:2])}", mask)
    # An additive mask, 0 where kept and negative elsewhere, would be read the wrong way round.
    if not (mask >= 0).all():
        raise InputError(f"{path}: 'mask' must be 1 at kept positions and 0 in the padding")
    mask = mask != 0
    if lengths is not None and (lengths != mask.sum(1)).any():
        raise InputError(f"{path}: 'mask' and 'lengths' disagree")
    return _Layout(path, mask.sum(1), mask)


def _tags(layout: _Layout, labels: np.ndarray) -> np.ndarray:
    if labels.shape != layout.shape or labels.dtype.kind not in "biufU":
        expected = f"whole numbers or strings of shape {list(layout.shape)}"
        raise _mismatch(layout.path, "labels", expected, labels)
    labels = labels if layout.mask is None else labels[layout.mask]
    if labels.dtype.kind == "U":
        return labels
    wrong = ~np.isfinite(labels) | (labels < 0) | (labels != np.floor(labels))
    if wrong.any():
        index, position = Ragged(labels, layout.lengths).locate(int(wrong.argmax()))
        raise InputError(
            f"{layout.path}, sequence {index + 1}, position {position + 1}: 'labels' holds "
            f"{labels[wrong][0]} at a kept position. Labels are whole numbers from 0 up; mark "
            "padding with 'lengths' or 'mask'"
        )
    return labels.astype(np.int64).astype(str)


def _mismatch(path: Path, name: str, expected: str, array: np.ndarray | _Rows) -> InputError:
    return InputError(
        f"{path}: {name!r} must be {expected}, got {array.dtype} of shape {list(array.shape)}"
    )

"""Public data sets by name: found under `M3N_DATA`, or downloaded there, and checked."""

import hashlib
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pooch

from m3n_torch.core.errors import InputError
from m3n_torch.data.files import READ_ERRORS, open_file


class RemoteFile(NamedTuple):
    """A file's address and the SHA-256 of its uncompressed contents, as gzip wrappers differ."""

    url: str
    sha256: str


_CONLL2000 = "https://www.clips.uantwerpen.be/conll2000/chunking"
_WNUT17 = "https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2"

DATASETS = {
    "ocr": {
        "all": RemoteFile(
            "https://ai.stanford.edu/~btaskar/ocr/letter.data.gz",
            "ca6ec0209f6028ee0db54fe329331232eac3820692db6481eeef99b92bf81459",
        ),
    },
    "conll2000": {
        "train": RemoteFile(
            f"{_CONLL2000}/train.txt.gz",
            "82033cd7a72b209923a98007793e8f9de3abc1c8b79d646c50648eb949b87cea",
        ),
        "test": RemoteFile(
            f"{_CONLL2000}/test.txt.gz",
            "73b7b1e565fa75a1e22fe52ecdf41b6624d6f59dacb591d44252bf4d692b1628",
        ),
    },
    "wnut17": {
        "train": RemoteFile(
            f"{_WNUT17}/wnut17train.conll",
            "731820e13f71af324c6b55a1575ec2ce59fbaa2a0806f8f0400b98d56cd6a7a5",
        ),
        "val": RemoteFile(
            f"{_WNUT17}/emerging.dev.conll",
            "e053b752b8155113ca66e7db08af5f2f5f43ab993694e4774f1ec5bad42312d8",
        ),
        "test": RemoteFile(
            f"{_WNUT17}/emerging.test.annotated",
            "2aa79b764e56ec9264a1b30fdd9b70195bd00ff400b62edd8f399d5f13c178f0",
        ),
    },
}


def data_folder() -> Path:
    """The folder named by `M3N_DATA`, or else the user's cache folder."""
    return Path(os.environ.get("M3N_DATA") or pooch.os_cache("m3n_torch")).expanduser()


def fetch(dataset: str, split: str) -> Path | None:
    """The checked local file of a split, or None if the data set has no such split."""
    if dataset not in DATASETS:
        raise InputError(f"unknown data set {dataset!r}: choose from {', '.join(DATASETS)}")
    remote = DATASETS[dataset].get(split)
    if remote is None:
        return None

    path = data_folder() / dataset / remote.url.rpartition("/")[2]
    plain_name = path.name.removesuffix(".gz")
    for copy in (path.with_name(plain_name), path.with_name(f"{plain_name}.gz")):
        if copy.exists():
            if not _is_intact(copy, remote):
                raise InputError(
                    f"{copy} is damaged or is not the published file (its SHA-256 differs). "
                    f"Remove it, and it is downloaded again from {remote.url}"
                )
            return copy
    _download(remote, path)
    return path


def _is_intact(path: Path, remote: RemoteFile) -> bool:
    try:
        with open_file(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == remote.sha256
    except READ_ERRORS:
        return False


def _download(remote: RemoteFile, path: Path) -> None:
    advice = f"Get it from {remote.url} and save it as {path}, or set M3N_DATA to where it lies"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            arrived = Path(scratch) / path.name
            pooch.HTTPDownloader(timeout=30)(remote.url, str(arrived), None)
            if not _is_intact(arrived, remote):
                raise InputError(f"the download of {path.name} has the wrong SHA-256. {advice}")
            shutil.move(arrived, path)
    except OSError as error:
        reason = error.strerror or getattr(error, "response", None) or type(error).__name__
        raise InputError(f"could not download {path.name} ({reason}). {advice}") from error

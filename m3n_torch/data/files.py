"""Opening text files, plain or gzipped, so that a fault names the file and the line."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from m3n_torch.core.errors import InputError

MAX_LINE_LENGTH = 2**24
"""Most characters in a line."""

READ_ERRORS = (OSError, EOFError, zlib.error)
"""What reading a missing, damaged or truncated file can raise."""


def open_file(path: Path, mode: str, encoding: str | None = None) -> Any:
    """Open a file, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=encoding)


def unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Yield each line's number and text, without line ends or byte-order marks."""
    number = 0
    try:
        with open_file(path, "rt", encoding) as file:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                number += 1
                text = line.removesuffix("\n")
                if len(text) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path}, line {number} is longer than {MAX_LINE_LENGTH:,} characters"
                    )
                if "\0" in text:
                    raise _wrong_encoding(path, number, encoding)
                # Joined files have marks on later lines too; before a separator, one is a token.
                if text.startswith("\ufeff") and (number == 1 or not text[1:2].isspace()):
                    text = text[1:]
                yield number, text
    except UnicodeError as error:
        # The decoder works a block ahead of the lines that were handed out.
        ahead = getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
        raise _wrong_encoding(path, number + ahead + 1, encoding) from error
    except READ_ERRORS as error:
        raise unreadable(path, error) from error


def write_lines(path: Path, lines: Iterable[str], encoding: str = "utf-8") -> None:
    """Write lines as they come."""
    try:
        with open_file(path, "wt", encoding) as file:
            file.writelines(f"{line}\n" for line in lines)
    except UnicodeEncodeError as error:
        raise InputError(f"cannot write {path.name} as {encoding}: {error}") from error


def _wrong_encoding(path: Path, number: int, encoding: str) -> InputError:
    return InputError(
        f"{path}, line {number} is not {encoding} text. Set data.encoding to the file's encoding, "
        "such as cp1252 or utf-16. If the file is gzipped, its name must end in .gz"
    )

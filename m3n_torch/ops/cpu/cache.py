"""Keeps compiled kernels on disk: beside the source, or else in the user's cache folder."""

import functools
import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba


def compile_cached(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """Compile a C function, or load it if this very one was compiled before.

    Numba names cache files after the function. It notices changes to that function's own file only,
    and processes that add different signatures at once can overwrite each other's code. So each
    signature, processor and state of the sources gets a name of its own.
    """
    identity = f"{signature} {llvmlite.binding.get_host_cpu_name()}".encode() + _sources_digest()
    named = types.FunctionType(function.__code__, function.__globals__)
    named.__qualname__ += "_" + hashlib.sha256(identity).hexdigest()[:16]
    try:
        return numba.cfunc(signature, cache=True, **options)(named)
    except (RuntimeError, OSError):
        # Neither place can be written, or the disk is full.
        return numba.cfunc(signature, **options)(named)


@functools.cache
def _sources_digest() -> bytes:
    sources = sorted(Path(__file__).parents[1].glob("**/cpu/*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()

"""A transition matrix and the boundary scores, levelled and laid out for the recursions.

A shared matrix has one table that all threads read. Otherwise each thread refills its own.
"""

from math import inf
from typing import NamedTuple

from m3n_torch.ops.chain.cpu import rows
from m3n_torch.ops.chain.cpu.view import Chains, fill, is_shared
from m3n_torch.ops.cpu.functions import inline, subroutine
from m3n_torch.ops.cpu.kernel import Reals
from m3n_torch.ops.cpu.tiles import load_first, store, tiles, width
from m3n_torch.ops.cpu.types import Pointer, present

TABLE_ROWS = 10
"""The padded rows that a table has besides its matrices."""
MATRIX, START, END, NARROW_COUNT = range(4)


class Scratch(NamedTuple):
    """The memory holds the tables, a workspace for each thread, and sums for each task."""

    padded: int  # K, rounded up to whole tiles
    table_size: int
    workspaces_start: int
    workspace_size: int
    sums_start: int
    tasks: int
    memory: Reals


class Table(NamedTuple):
    facts: Pointer  # the peaks of the matrix, start and end; the number of narrow columns
    start: Pointer
    end: Pointer
    reach: Pointer  # this and the next three belong to pruning
    exempt: Pointer
    narrow_scores: Pointer
    narrow_labels: Pointer
    rows: Pointer  # panels, as are the rest
    columns: Pointer
    exp_rows: Pointer  # only the log semiring has room for these two
    exp_columns: Pointer


@inline
def find_workspace(scratch: Scratch, worker: int) -> Pointer:
    return scratch.memory + scratch.workspaces_start + worker * scratch.workspace_size


@inline
def find_table(chains: Chains, scratch: Scratch, worker: int) -> Table:
    first = scratch.memory + (0 if is_shared(chains) else worker * scratch.table_size)
    row, matrix = scratch.padded, scratch.padded * chains.labels
    panels = first + TABLE_ROWS * row
    return Table(
        facts=first,
        start=first + row,
        end=first + 2 * row,
        reach=first + 3 * row,
        exempt=first + 4 * row,
        narrow_scores=first + 5 * row,
        narrow_labels=first + 7 * row,
        rows=panels,
        columns=panels + matrix,
        exp_rows=panels + 2 * matrix,
        exp_columns=panels + 3 * matrix,
    )


@subroutine
def load_boundaries(table: Table, chains: Chains, padded: int) -> None:
    for which in (START, END):
        source, target = (chains.start, table.start) if which == START else (chains.end, table.end)
        table.facts[which] = 0
        if present(source):
            table.facts[which] = rows.peak(source, chains.labels)
            rows.read(target, source, chains.labels, table.facts[which])
        else:
            fill(target, padded, -inf)
            fill(target, chains.labels, 0.0)


@inline
def load_peak(table: Table, matrix: Pointer, count: int) -> None:
    table.facts[MATRIX] = rows.long_peak(matrix, count * count)


@subroutine
def load_rows(table: Table, matrix: Pointer, count: int) -> None:
    size, shift = width(matrix), table.facts[MATRIX]
    for first in tiles(matrix, count):
        for row in range(count):
            tile = load_first(matrix + row * count + first, count - first, -inf)
            store(table.rows + first * count + row * size, tile - shift)


@subroutine
def load_columns(table: Table, matrix: Pointer, count: int, begin: int, stop: int) -> None:
    """Transpose columns ``begin`` to ``stop - 1``, a few rows at a time to stay in cache."""
    size, shift = width(matrix), table.facts[MATRIX]
    for first in tiles(matrix, count):
        for lane in range(0, size, 4):
            for column in range(begin, stop):
                target = table.columns + first * count + column * size + lane
                for offset in range(4):
                    row = first + lane + offset
                    target[offset] = matrix[row * count + column] - shift if row < count else -inf


@inline
def find_column(table: Table, chains: Chains, matrix: Pointer, label: int) -> Pointer:
    """The scores into ``label``, in panels. Per-step matrices are only transposed as needed."""
    if chains.step_stride:
        load_columns(table, matrix, chains.labels, label, label + 1)
    return table.columns + label * width(matrix)

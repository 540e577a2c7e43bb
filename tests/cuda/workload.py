"""Small problems that reach every kernel with its real tile sizes.

``python -m tests.cuda.workload`` runs them on the card, for compute-sanitizer to watch.
"""

from typing import NamedTuple

import torch

from m3n_torch.ops.chain.cuda import layout
from tests.chain.problems import random_problem
from tests.cuda.calls import assert_equals_plain


class Case(NamedTuple):
    num_labels: int
    dtype: torch.dtype
    transitions: str
    chunked: bool
    groups: list[str]

    def problem(self):
        """Whole numbers, so that no choice turns on rounding."""
        shape = (2, 11 if self.chunked else 5, self.num_labels)
        problem = random_problem(1, shape, layout=self.transitions, holes=True, integers=True)
        return problem.to("cpu", self.dtype)

    def __str__(self):
        name = f"K={self.num_labels} {str(self.dtype).removeprefix('torch.')} {self.transitions}"
        return name + " chunked" * self.chunked


USUAL = Case(17, torch.float32, "shared", False, ["hinge", "log_loss", "error_counts"])
CHUNKED = Case(17, torch.float32, "shared", True, ["hinge", "log_loss"])
TILED = Case(1024, torch.float32, "shared", False, ["hinge", "log_loss"])
WIDEST = Case(64, torch.float64, "per_step", False, ["entropies", "choices"])
CASES = [USUAL, CHUNKED, TILED, WIDEST]

MIN_CHUNKED_LENGTH = 8
"""Set in place of the library's, so that short sequences reach the kernels for long ones."""


if __name__ == "__main__":
    layout.MIN_CHUNKED_LENGTH = MIN_CHUNKED_LENGTH
    for case in CASES:
        for group in case.groups:
            assert_equals_plain(group, case.problem(), "cuda")
        print(f"{case}: equal to plain torch")

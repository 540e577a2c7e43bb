"""The CPU kernels take raw pointers. Here every tensor touches a page that may not be read."""

import ctypes
import math
import mmap
import sys

import pytest
import torch

import m3n_torch as m3n
from tests.chain.problems import random_problem
from tests.chain.test_kernels import QUESTIONS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="calls mprotect")


def fenced(shape, dtype, at_end):
    """An empty tensor whose last, or else first, byte lies next to a protected page."""
    count, page = math.prod(shape), mmap.PAGESIZE
    if not count:
        return torch.empty(shape, dtype=dtype)
    size = count * dtype.itemsize
    inner = -(-size // page) * page
    memory = mmap.mmap(-1, inner + 2 * page)
    first = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for fence in (first, first + page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(page), 0) == 0
    offset = page + (inner - size if at_end else 0)
    return torch.frombuffer(memory, dtype=dtype, count=count, offset=offset).view(shape).detach()


@pytest.mark.parametrize("at_end", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("shape", [(3, 5, 1), (3, 1, 7), (5, 70, 7), (2, 4, 121)], ids=str)
def test_kernels_stay_inside_their_tensors(shape, at_end, monkeypatch):
    def new_empty(like, *size, dtype=None):
        return fenced(size[0] if isinstance(size[0], tuple) else size, dtype or like.dtype, at_end)

    def answers(problem):
        torch.manual_seed(0)
        results = [ask(problem.chain(), problem.gold) for ask in QUESTIONS.values()]
        results += [loss(problem.chain(), problem.gold) for loss in (m3n.hinge_loss, m3n.log_loss)]
        total = sum(result.nan_to_num(0.0, 0.0, 0.0).sum() for result in results)
        return results, problem.chain().sample(2), torch.autograd.grad(total, problem.leaves())

    for seed in range(3):
        problem = random_problem(seed, shape).to(dtype=torch.float32)
        with torch.no_grad():
            problem.unary[0, 0, 0] = torch.nan
        expected = answers(problem)
        for name, tensor in vars(problem).items():
            if tensor is not None:
                copy = fenced(tensor.shape, tensor.dtype, at_end).copy_(tensor.detach())
                setattr(problem, name, copy.requires_grad_(tensor.requires_grad))
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "new_empty", new_empty, raising=False)
            torch.testing.assert_close(answers(problem), expected, equal_nan=True)

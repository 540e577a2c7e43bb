"""Tiles, chunks and spans against plain torch, shrunk so that small problems need several."""

import functools
from math import inf, nan

import pytest
import torch

import m3n_torch as m3n
from m3n_torch.ops.chain import cuda, plain
from m3n_torch.ops.chain.cuda import edges, error_counts, layout
from tests.chain.problems import random_problem
from tests.cuda.calls import GROUPS, assert_equals_plain, moved, scores_of

pytestmark = pytest.mark.usefixtures("poisoned_buffers")
LAYOUTS = ["shared", "per_example", "per_step"]


@pytest.fixture
def shrink(monkeypatch):
    monkeypatch.setattr(layout, "_constants", functools.cache(layout._constants.__wrapped__))
    monkeypatch.setattr(layout, "POSITIONS_PER_WARP", 1)
    monkeypatch.setattr(edges, "MAX_TILE_SIDE", 4)
    monkeypatch.setattr(edges, "MIN_SLICE", 2)
    monkeypatch.setattr(error_counts, "TILE_ENTRIES", 64)
    return functools.partial(monkeypatch.setattr, layout)


def problem_for(group, shape, **options):
    """The groups take turns with the transition layouts and the precisions."""
    turn = GROUPS.index(group)
    options = {"layout": LAYOUTS[turn % 3], "holes": True, "integers": True, **options}
    dtype = torch.float64 if turn % 2 else torch.float32
    return random_problem(turn, shape, forbid=True, **options).to("cpu", dtype)


@pytest.mark.parametrize("group", GROUPS)
def test_matrices_in_tiles(group, shrink, device):
    shrink("WARP_TILE", {torch.float32: 4, torch.float64: 2})
    problem = problem_for(group, (2, 6, 7))
    chains = layout.lay_out(scores_of(problem))
    assert chains.ROWS.value < 7
    assert_equals_plain(group, problem, device)


@pytest.mark.parametrize("group", [group for group in GROUPS if group != "error_counts"])
def test_time_in_chunks(group, shrink, device):
    shrink("MIN_CHUNKED_LENGTH", 2)
    problem = problem_for(group, (2, 10, 3), holes=False)
    # Chunks of 3: one example starts late, the other has an empty chunk and ends early.
    problem.mask = (
        torch.tensor([[0, 0, 0, 0, 1, 1, 0, 1, 1, 1], [1, 0, 1, 0, 0, 0, 1, 1, 0, 0]]) > 0
    )
    assert layout.split_time(layout.lay_out(scores_of(problem)), 2) == (4, 3)
    assert_equals_plain(group, problem, device)


def test_ties_between_chunks_break_as_in_one_walk(shrink, device):
    shrink("MIN_CHUNKED_LENGTH", 2)
    # Both alternating labelings are best. A chunk that chose alone would end in label 0.
    transition = torch.tensor([[-1.0, 0.0], [0.0, -1.0]], device=device)
    chain = m3n.Chain(transition.new_zeros(1, 9, 2), transition, backend="triton")
    assert chain.argmax().tolist() == [[0, 1, 0, 1, 0, 1, 0, 1, 0]]


@pytest.mark.parametrize("chunked", [False, True], ids=["whole", "chunked"])
@pytest.mark.parametrize("group", ["hinge", "log_loss", "messages"])
def test_examples_without_a_finite_value(group, chunked, shrink, device):
    shrink("MIN_CHUNKED_LENGTH", 2 if chunked else 100)
    problem = problem_for(group, (4, 4, 2), layout="per_example", holes=False)
    with torch.no_grad():
        problem.unary[0, 1, 1] = nan
        problem.transition[1, 0, 1] = inf
        problem.unary[2, 0] = -inf
    problem.mask = torch.tensor([[1, 1, 0, 1], [1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0]]) > 0
    assert_equals_plain(group, problem, device)


@pytest.mark.parametrize("group", ["hinge", "log_loss", "choices"])
def test_any_strides(group, device):
    problem = problem_for(group, (2, 4, 3))
    for name in ("unary", "transition", "mask", "gold"):
        tensor = getattr(problem, name)
        backwards = tuple(reversed(range(tensor.dim())))
        setattr(problem, name, tensor.permute(backwards).contiguous().permute(backwards))
    assert_equals_plain(group, problem, device)


@pytest.mark.parametrize("op", ["best_path", "path_score"])
@pytest.mark.skipif(torch.cuda.is_available(), reason="on a card this is a device-side assertion")
def test_bad_labels_are_refused_in_the_words_of_plain_torch(op):
    scores = scores_of(random_problem(0, (2, 3, 3), holes=False))
    labels = torch.tensor([[0, 1, 2], [0, -100, 2]])
    arguments = (scores, labels, 1.0) if op == "best_path" else (scores, labels, None)
    messages = []
    for backend in (cuda, plain):
        with pytest.raises(ValueError, match=r"must lie in \[0, 3\)") as refusal:
            getattr(backend, op)(*arguments)
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


def test_gradients_near_the_largest_float_do_not_overflow(device):
    scores = scores_of(random_problem(0, (1, 4, 3), holes=False).to("cpu", torch.float32))
    value, prefix, _ = plain.sweep(scores, None, 0.0, True, "nothing")
    arguments = scores, None, value, prefix, True, "nothing", torch.tensor([1e38]), None, None
    actual = cuda.sweep_gradient(*(moved(argument, device) for argument in arguments))
    expected = plain.sweep_gradient(*arguments)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0, check_device=False)

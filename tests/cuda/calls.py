"""Calls of every chain op on one problem, and their comparison with the plain-torch path."""

import torch

from m3n_torch.ops.chain import Scores, cuda, plain

# (with gold, smooth, keep): between them, both sides of every choice in a sweep.
SWEEPS = {
    "log_loss": (True, True, "nothing"),
    "messages": (False, True, "messages"),
    "entropies": (False, True, "entropies"),
    "max_messages": (False, False, "messages"),
}
GROUPS = ["hinge", "max", *SWEEPS, "choices", "error_counts"]


def scores_of(problem):
    parts = problem.unary, problem.transition, problem.start, problem.end
    return Scores(*(None if part is None else part.detach() for part in parts), problem.mask)


def calls(group, problem):
    """``(name, arguments)`` for each op in a group. Earlier results come from plain torch."""
    scores, gold = scores_of(problem), problem.gold
    generator = torch.Generator().manual_seed(0)

    def uniform(*shape):
        return torch.rand(shape, generator=generator).to(scores.unary)

    batch, length, num_labels = scores.unary.shape
    grad_value = uniform(batch) + 0.5
    if group in ("hinge", "max"):
        gold, margin = (gold, 1.0) if group == "hinge" else (None, 0.0)
        value, labels = plain.best_path(scores, gold, margin)
        yield "best_path", (scores, gold, margin)
        yield "path_score", (scores, labels, gold)
        yield "path_gradient", (scores, labels, gold, value, grad_value)
    elif group in SWEEPS:
        with_gold, smooth, keep = SWEEPS[group]
        gold = gold if with_gold else None
        value, prefix, _ = plain.sweep(scores, gold, 0.7, smooth, keep)
        rest = (None, None) if with_gold else uniform(2, *prefix.shape) - 0.5
        yield "sweep", (scores, gold, 0.7, smooth, keep)
        yield "sweep_gradient", (scores, gold, value, prefix, smooth, keep, grad_value, *rest)
    elif group == "choices":
        _, prefix, _ = plain.sweep(scores, None, 0.0, True, "nothing")
        fixed = torch.where(uniform(batch, length) < 0.3, gold, -1)
        yield "walk_back", (scores, prefix, fixed, None)
        yield "walk_back", (scores, prefix, None, uniform(2, batch, length))
    else:
        yield "best_per_error_count", (scores, uniform(batch, length, num_labels) < 0.6)


def moved(argument, device):
    if isinstance(argument, Scores):
        return Scores(*(moved(part, device) for part in argument))
    return argument.to(device) if torch.is_tensor(argument) else argument


def assert_equals_plain(group, problem, device):
    """The kernels on ``device`` give what plain torch gives on the CPU."""
    tolerance = 1e-4 if problem.unary.dtype == torch.float32 else 1e-10
    for name, arguments in calls(group, problem):
        actual = getattr(cuda, name)(*(moved(argument, device) for argument in arguments))
        expected = getattr(plain, name)(*arguments)
        if torch.is_tensor(expected):
            actual, expected = [actual], [expected]
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            where = f"{group}: result {index} of {name}"
            assert ours.is_contiguous(), where
            assert ours.storage_offset() == 0, where
            # Sums of many terms are accurate only relative to the largest.
            sizes = theirs[theirs.isfinite()].abs().tolist() if theirs.is_floating_point() else []
            torch.testing.assert_close(
                ours.cpu(),
                theirs,
                rtol=0,
                atol=tolerance * max([1, *sizes]),
                equal_nan=True,
                msg=lambda details, where=where: f"{where}: {details}",
            )

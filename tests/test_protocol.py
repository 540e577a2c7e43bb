"""A user's own structure gets the losses that its methods allow, and clear refusals."""

import pytest
import torch
from torch.nn import functional

import m3n_torch as m3n


class Classes(m3n.Structure):
    """One label per example: the three methods that a structure must have."""

    def __init__(self, scores):
        self.scores = scores

    def score(self, labels):
        return self.scores.gather(1, labels.unsqueeze(1)).squeeze(1)

    def argmax(self):
        return self.scores.argmax(1)

    def augment(self, gold, cost):
        return type(self)(self.scores + cost.per_label(gold, self.scores))


class SmoothClasses(Classes):
    def log_partition(self):
        return self.scores.logsumexp(1)

    def scale(self, factor):
        return SmoothClasses(self.scores * factor)

    def restrict(self, candidates):
        return SmoothClasses(self.scores.masked_fill(~candidates, -torch.inf))


SCORES = torch.randn(6, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
GOLD = torch.tensor([0, 1, 2, 3, 0, 1])


def test_three_methods_give_the_multiclass_svm():
    ours = m3n.hinge_loss(Classes(SCORES), GOLD, reduction="token_mean")
    margins = SCORES + 1 - functional.one_hot(GOLD) - SCORES[torch.arange(6), GOLD].unsqueeze(1)
    expected = margins.amax(1).mean()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, SCORES) for value in (ours, expected)))


def test_forbidden_gold_gives_infinity_and_no_gradient():
    scores = torch.tensor([[-torch.inf, 1], [-torch.inf, -torch.inf]], requires_grad=True)
    losses = m3n.hinge_loss(Classes(scores), torch.tensor([0, 0]), reduction="none")
    assert losses.tolist() == [torch.inf] * 2
    assert not torch.autograd.grad(losses.sum(), scores)[0].any()


def test_optional_methods_give_more_losses():
    structure = SmoothClasses(SCORES)
    expected = 2 * functional.cross_entropy(SCORES / 2, GOLD)
    torch.testing.assert_close(m3n.log_loss(structure, GOLD, temperature=2), expected)
    candidates = torch.arange(4) <= GOLD.unsqueeze(1)
    expected = -(SCORES.softmax(1) * candidates).sum(1).log().mean()
    torch.testing.assert_close(m3n.log_loss(structure, candidates), expected)


@pytest.mark.parametrize(
    ("loss", "options", "missing"),
    [
        (m3n.log_loss, {}, "log_partition"),
        (m3n.hinge_loss, {"rescale": "slack"}, "best_per_error_count"),
        (m3n.hinge_loss, {"cost": m3n.costs.ZeroOne()}, "topk"),
        (m3n.hinge_loss, {"gold": SCORES > 0}, "restrict"),
        (m3n.pointwise_hinge_loss, {}, "max_marginals"),
    ],
)
def test_a_missing_method_is_named(loss, options, missing):
    with pytest.raises(m3n.UnsupportedError, match=rf"needs {missing}\(\), which Classes"):
        loss(Classes(SCORES), **{"gold": GOLD, **options})

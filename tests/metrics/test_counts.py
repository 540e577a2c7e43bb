from itertools import product

import pytest
import torch

import m3n_torch as m3n
from m3n_torch.metrics import ExactMatch, LabelAccuracy, RankLoss, ZeroOneLoss

GOLD = torch.tensor([[0, 1, 2], [1, -100, 1], [2, -100, -100]])
PREDICTED = torch.tensor([[0, 1, 0], [1, 7, 1], [2, -100, 0]])


@pytest.mark.parametrize(
    ("metric_class", "expected"),
    [(LabelAccuracy, 5 / 6), (ExactMatch, 2 / 3), (ZeroOneLoss, 1 / 3)],
)
def test_counts_add_up_over_uneven_batches(metric_class, expected):
    metric = metric_class()
    for rows in (slice(0, 1), slice(1, 1), slice(1, 3)):
        metric.update(PREDICTED[rows], GOLD[rows])
    assert metric.compute() == pytest.approx(expected)
    with pytest.raises(ValueError, match="predicted must have shape"):
        metric.update(PREDICTED[:1], GOLD)


@pytest.mark.parametrize("k", [1, 4, 30])
@pytest.mark.parametrize("tied", [False, True])
def test_rank_loss_equals_enumeration_up_to_k(k, tied):
    generator = torch.Generator().manual_seed(k)
    unary, transition = (torch.randn(size, generator=generator) for size in [(3, 3, 3), (3, 3)])
    if tied:
        unary, transition = unary.round(), transition.round()

    ranks = []
    for scores, gold in zip(unary, GOLD, strict=True):
        kept, gold = scores[gold >= 0], gold[gold >= 0]
        totals = {
            labels: kept[range(len(kept)), labels].sum() + transition[labels[:-1], labels[1:]].sum()
            for labels in product(range(3), repeat=len(kept))
        }
        ranks.append(min(k, sum(total > totals[tuple(gold.tolist())] for total in totals.values())))
    chain = m3n.Chain(unary, transition, mask=GOLD >= 0)
    assert RankLoss(k)(chain, GOLD) == pytest.approx(sum(ranks) / 3)


def test_gold_that_the_model_cannot_express_has_the_worst_rank():
    chain = m3n.Chain(torch.zeros(2, 1, 2), torch.zeros(2, 2))
    assert RankLoss(6, num_labels=2)(chain, torch.tensor([[1], [2]])) == 3

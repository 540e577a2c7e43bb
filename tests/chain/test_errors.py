"""Wrong arguments are refused with the argument, what was expected and what came."""

import pytest
import torch

import m3n_torch as m3n
from m3n_torch import costs

UNARY, TRANSITION = torch.zeros(2, 4, 3), torch.zeros(3, 3)
GOLD = torch.zeros(2, 4, dtype=torch.int64)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"unary": torch.zeros(4, 3)}, r"unary .*\[B, T, K\].*got \[4, 3\]"),
        ({"unary": torch.zeros(2, 4, 0)}, r"unary .*K >= 1"),
        ({"unary": UNARY.long()}, r"unary must be a floating-point tensor, got torch.int64"),
        ({"unary": UNARY.numpy()}, r"unary .*got ndarray"),
        ({"transition": torch.zeros(3, 4)}, r"transition .*\[3, 3\].*got \[3, 4\]"),
        ({"transition": torch.zeros(2, 4, 3, 3)}, r"\[2, 3, 3, 3\], got \[2, 4, 3, 3\]"),
        ({"transition": TRANSITION.to("meta")}, r"transition must be on device cpu.*got meta"),
        ({"start": torch.zeros(4)}, r"start must have shape \[K\] = \[3\], got \[4\]"),
        (
            {"mask": torch.ones(2, 4)},
            r"mask must be a boolean or integer tensor, got torch.float32",
        ),
        ({"mask": GOLD.T}, r"mask .*\[2, 4\], got \[4, 2\]"),
        ({"mask": GOLD, "lengths": [1, 2]}, r"mask or lengths, got both"),
        ({"lengths": [1, 5]}, r"lengths must lie in \[0, T\], got 5 at \[1\]"),
        ({"lengths": torch.tensor([-1, 2])}, r"lengths .*got -1 at \[0\]"),
        ({"allowed": GOLD.bool()}, r"allowed .*\[2, 4, 3\], got \[2, 4\]"),
        ({"constraints": m3n.Constraints(torch.ones(2, 2).bool())}, r"\[3, 3\], got \[2, 2\]"),
        ({"backend": "cuda"}, r"backend must be one of torch, numba, triton"),
    ],
)
def test_wrong_chain(arguments, message):
    with pytest.raises(ValueError, match=message):
        m3n.Chain(**{"unary": UNARY, "transition": TRANSITION, **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gold": GOLD.float()}, r"gold must be an integer tensor, got torch.float32"),
        ({"gold": GOLD[:, :3]}, r"gold .*\[2, 4\], got \[2, 3\]"),
        ({"gold": GOLD.bool()}, r"candidate set.*\[2, 4, 3\], got \[2, 4\]"),
        ({"reduction": "average"}, r"reduction must be .*got 'average'"),
        ({"rescale": "both"}, r"rescale must be .*got 'both'"),
        ({"weight": torch.ones(3)}, r"weight .*\[2\], got \[3\]"),
        ({"weight": torch.tensor([1.0, -1.0])}, r"weight must not be negative, got -1.0 at \[1\]"),
        ({"cost": "hamming"}, r"cost must be .*m3n.costs, got str"),
        ({"cost": costs.Hamming([1.0, 2.0])}, r"class_weight .*\[3\], got \[2\]"),
        ({"cost": costs.Matrix(torch.ones(2, 2))}, r"cost matrix .*\[3, 3\], got \[2, 2\]"),
        ({"cost": costs.Parts(-torch.ones(2, 4, 3))}, r"cost must be finite and not negative"),
        ({"cost": costs.Parts(edge=-torch.ones(3, 3))}, r"cost must be finite and not negative"),
        ({"cost": costs.Hamming([1, 2, 3]), "rescale": "slack"}, r"slack rescaling is exact only"),
        ({"structure": UNARY}, r"structure must be a Structure.*got Tensor"),
    ],
)
def test_wrong_loss_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        m3n.hinge_loss(**{"structure": m3n.Chain(UNARY, TRANSITION), "gold": GOLD, **arguments})


@pytest.mark.parametrize("loss", [m3n.hinge_loss, m3n.log_loss, m3n.pointwise_hinge_loss])
@pytest.mark.parametrize("label", [3, -1, 2**40, -100])
def test_a_label_out_of_range(loss, label, target):
    if target.device != "cpu":
        pytest.skip("a device-side assertion would end the process")
    gold = GOLD.clone()
    gold[1] = label
    mends = r".*mask it.*candidate set" if label == -100 else ""
    with pytest.raises(
        ValueError, match=rf"gold must lie in \[0, 3\).*got {label} at \[1, 0\]{mends}"
    ):
        loss(m3n.Chain(UNARY, TRANSITION, backend=target.backend), gold)


def test_score_refuses_a_partly_missing_labeling(target):
    if target.device != "cpu":
        pytest.skip("a device-side assertion would end the process")
    with pytest.raises(ValueError, match=r"labels must lie .*got -100 at \[0, 2\]"):
        m3n.Chain(UNARY, TRANSITION, backend=target.backend).score(
            GOLD.index_fill(1, torch.tensor(2), -100)
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda chain: chain.topk(0), r"k must be a positive integer, got 0"),
        (lambda chain: chain.topk(10**9), r"k must be at most 10000"),
        (lambda chain: chain.sample(-1), r"n must be a positive integer, got -1"),
        (lambda chain: chain.scale(0), r"factor must be positive"),
        (lambda chain: chain.fix(GOLD + 3), r"labels must lie in \[0, 3\)"),
        (lambda chain: chain.span_probability(GOLD, 2, 1), r"start must lie in \[0, stop\]"),
        (lambda chain: chain.span_probability(GOLD, 2, 5), r"stop must be at most T, got 5"),
        (lambda chain: m3n.log_loss(chain, GOLD, temperature=-1), r"temperature must be"),
        (
            lambda chain: m3n.pointwise_log_loss(chain, GOLD, cost=costs.ZeroOne()),
            r"sum over parts",
        ),
        (lambda _: costs.Hamming(class_weight=[1.0, -2.0]), r"not negative, got -2.0 at \[1\]"),
        (lambda _: m3n.nn.ChainLayer(4)(UNARY), r"emissions .*\[B, T, 4\], got \[2, 4, 3\]"),
    ],
)
def test_wrong_questions(call, message):
    with pytest.raises(ValueError, match=message):
        call(m3n.Chain(UNARY, TRANSITION))


def test_slack_rescaling_refuses_a_table_past_its_limit():
    chain = m3n.Chain(torch.zeros(1, 20_000, 3), TRANSITION)
    with pytest.raises(ValueError, match=r"B\*T\*T\*K <= 2\^30, got B=1, T=20000, K=3"):
        m3n.hinge_loss(chain, torch.zeros(1, 20_000).long(), rescale="slack")

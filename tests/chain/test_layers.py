"""Layers, loss modules and constraints."""

import itertools
import re
from math import inf

import pytest
import torch

import m3n_torch as m3n

# A well-formed sequence of each scheme, as a pattern over tags such as "Bx" and "O".
GRAMMARS = {
    "BIO": r"(O|B(.)(I\2)*)*",
    "IOB1": r"(O|I(.)([IB]\2)*)*",
    "BIOES": r"(O|S.|B(.)(I\2)*E\2)*",
    "BILOU": r"(O|U.|B(.)(I\2)*L\2)*",
    "BMES": r"(O|S.|B(.)(M\2)*E\2)*",
}


@pytest.mark.parametrize("scheme", GRAMMARS)
def test_constraints_allow_exactly_the_well_formed_sequences(scheme):
    prefixes = "BI" if scheme == "IOB1" else scheme.replace("O", "")
    names = ["O", *(f"{prefix}-{kind}" for kind in "xy" for prefix in prefixes)]
    sequences = list(itertools.product(range(len(names)), repeat=4))
    layer = m3n.nn.ChainLayer(len(names), constraints=m3n.Constraints.from_labels(names, scheme))
    scores = layer(torch.zeros(len(sequences), 4, len(names))).score(torch.tensor(sequences))
    spelled = ("".join(names[label] for label in row).replace("-", "") for row in sequences)
    assert (scores > -inf).tolist() == [bool(re.fullmatch(GRAMMARS[scheme], s)) for s in spelled]


@pytest.mark.parametrize(("start", "end"), list(itertools.product([True, False], repeat=2)))
def test_start_and_end_rules_switch_off_separately(start, end):
    rules = m3n.Constraints.from_labels(list("BMES"), "bmes", start=start, end=end)
    chain = m3n.Chain(torch.zeros(2, 2, 4), torch.zeros(4, 4), constraints=rules)
    opens_inside, ends_inside = chain.score(torch.tensor([[1, 2], [0, 1]])).tolist()
    assert (opens_inside == -inf, ends_inside == -inf) == (start, end)


@pytest.mark.parametrize(
    ("names", "scheme", "message"),
    [(["O", "E-x"], "BIO", "got 'E-x'"), (["NOUN"], "BIO", "got 'NOUN'"), (["O"], "BOO", "BILOU")],
)
def test_labels_outside_the_scheme_are_refused(names, scheme, message):
    with pytest.raises(m3n.InputError, match=message):
        m3n.Constraints.from_labels(names, scheme)


def test_constraints_bind_in_training_and_stay_out_of_the_state():
    layer = m3n.nn.ChainLayer(3, constraints=m3n.Constraints.from_labels(["O", "B", "I"]))
    assert set(layer.state_dict()) == {"transitions", "start_transitions", "end_transitions"}
    loss = m3n.log_loss(layer(torch.zeros(1, 2, 3)), torch.tensor([[1, 2]]))
    assert loss.exp().item() == pytest.approx(len(["OO", "OB", "BO", "BB", "BI"]))
    loss.backward()
    assert layer.transitions.grad[0, 2] == layer.start_transitions.grad[2] == 0


def test_a_boolean_matrix_serves_as_constraints():
    layer = m3n.nn.ChainLayer(2, constraints=~torch.eye(2, dtype=torch.bool))
    assert layer(torch.tensor([[[1.0, 0.0]] * 3])).argmax().tolist() == [[0, 1, 0]]


def test_decoding_with_some_labels_fixed_or_disallowed():
    chain = m3n.Chain(torch.tensor([[[1.0, 0.0]] * 3]), 5 * torch.eye(2))
    assert chain.argmax().tolist() == [[0, 0, 0]]
    assert chain.fix(torch.tensor([[-100, 1, -100]])).argmax().tolist() == [[1, 1, 1]]
    allowed = torch.tensor([[[True, False], [True, True], [False, True]]])
    layer = m3n.nn.IndependentLayer(2)
    assert layer(chain.scores.unary, allowed=allowed).argmax().tolist() == [[0, 0, 1]]


def test_the_independent_layer_gives_cross_entropy():
    torch.manual_seed(0)
    emissions, gold = torch.randn(3, 5, 4), torch.randint(4, (3, 5))
    gold[1, 2:] = -100
    chain = m3n.nn.IndependentLayer(4)(emissions, gold != -100)
    expected = torch.nn.functional.cross_entropy(emissions.mT, gold)
    torch.testing.assert_close(m3n.log_loss(chain, gold, reduction="token_mean"), expected)


def test_conditional_transitions_learn_what_shared_ones_cannot():
    """The input says only whether the label changes, and padding holds NaN."""
    torch.manual_seed(0)
    changes = torch.randint(2, (32, 8))
    changes[:, 0] = 0
    gold, features = changes.cumsum(1) % 2, torch.nn.functional.one_hot(changes).float()
    features[:, 7] = torch.nan
    layer = m3n.nn.ConditionalChainLayer(2, input_size=2)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.2)
    for _ in range(40):
        optimizer.zero_grad()
        m3n.hinge_loss(layer(features, lengths=[7] * 32), gold).backward()
        optimizer.step()
    assert torch.equal(layer(features, lengths=[7] * 32).argmax()[:, :7], gold[:, :7])


@pytest.mark.parametrize(
    ("module", "function", "options"),
    [
        (m3n.nn.HingeLoss, m3n.hinge_loss, {"rescale": "slack"}),
        (m3n.nn.PerceptronLoss, m3n.perceptron_loss, {}),
        (m3n.nn.LogLoss, m3n.log_loss, {"cost": m3n.costs.Hamming(), "temperature": 0.5}),
        (m3n.nn.ExpLoss, m3n.exp_loss, {}),
        (m3n.nn.PointwiseLogLoss, m3n.pointwise_log_loss, {"reduction": "sum"}),
        (m3n.nn.PointwiseExpLoss, m3n.pointwise_exp_loss, {}),
        (m3n.nn.PointwiseHingeLoss, m3n.pointwise_hinge_loss, {}),
    ],
)
def test_modules_equal_their_functions(module, function, options):
    torch.manual_seed(0)
    chain, gold = m3n.Chain(torch.randn(2, 4, 3), torch.randn(3, 3)), torch.randint(3, (2, 4))
    weight = torch.tensor([1.0, 2.0])
    assert module(**options)(chain, gold, weight) == function(chain, gold, weight=weight, **options)

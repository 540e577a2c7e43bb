"""Averaged SGD under Lightning minimises the stated objective, whatever the batches are."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import LinearConstraint, minimize

import m3n_torch as m3n
from m3n_torch.data import Arrays
from m3n_torch.training.data import SourceDataModule
from m3n_torch.training.model import StructuredModel
from m3n_torch.training.module import StructuredModule
from m3n_torch.training.optimizers import sgd
from m3n_torch.training.run import evaluate, make_trainer

C, LABELS, FEATURES = 0.5, 2, 3
LENGTHS = np.array([1, 1, 1, 1, 2, 2, 3, 3, 3, 4, 4])


def joint_features(x, y):
    unary, pairs = np.zeros((LABELS, FEATURES)), np.zeros((LABELS, LABELS))
    np.add.at(unary, y, x)
    np.add.at(pairs, (y[:-1], y[1:]), 1)
    return np.concatenate([unary.ravel(), pairs.ravel()])


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    """A data file, its objective by enumeration, and that objective's minimum by SLSQP."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(LENGTHS.sum(), FEATURES))
    labels = (features[:, 0] + rng.normal(size=len(features)) > 0).astype(int)
    path = tmp_path_factory.mktemp("objective") / "train.npz"
    np.savez(path, features=features, labels=labels, lengths=LENGTHS)

    gains, costs, owners = [], [], []
    cuts = LENGTHS.cumsum()[:-1]
    examples = zip(np.split(features, cuts), np.split(labels, cuts), strict=True)
    for index, (x, gold) in enumerate(examples):
        for y in map(np.array, itertools.product(range(LABELS), repeat=len(gold))):
            gains.append(joint_features(x, y) - joint_features(x, gold))
            costs.append((y != gold).sum())
            owners.append(np.arange(len(LENGTHS)) == index)
    gains, costs, owners = np.array(gains), np.array(costs), np.array(owners)

    def objective(w):
        return w @ w / 2 + C * (owners * (gains @ w + costs)[:, None]).max(0).sum()

    size = gains.shape[1]
    program = minimize(
        lambda z: z[:size] @ z[:size] / 2 + C * z[size:].sum(),
        np.zeros(size + len(LENGTHS)),
        constraints=LinearConstraint(np.hstack([-gains, owners]), lb=costs),
        method="SLSQP",
    )
    assert program.success
    return path, objective, program.fun


@pytest.mark.parametrize(
    ("batching", "accumulate", "epochs"),
    [
        ({"batch_size": 1}, 1, 40),
        ({"batch_size": 32}, 1, 100),
        # Batches of four short examples and of one long one must weigh their examples alike.
        ({"batch_size": None, "max_tokens": 4}, 3, 50),
    ],
)
def test_reaches_the_optimum_of_the_quadratic_program(problem, batching, accumulate, epochs):
    path, objective, optimum = problem
    source = Arrays(path, val_fraction=0, **batching)
    source.fit()
    torch.manual_seed(0)
    encoder = m3n.nn.encoders.Linear([FEATURES], LABELS, bias=False)
    model = StructuredModel(encoder, m3n.nn.ChainLayer(LABELS, boundaries=False))
    loss, optimizer = m3n.nn.HingeLoss(reduction="sum"), partial(sgd, C=C, lr=0.3)
    trainer = make_trainer(
        max_epochs=epochs,
        accumulate_grad_batches=accumulate,
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
    )
    module, data = StructuredModule(model, source, loss, optimizer), SourceDataModule(source)
    trainer.fit(module, data)

    w = torch.nn.utils.parameters_to_vector(model.parameters()).detach().double().numpy()
    assert optimum * 0.9999 < objective(w) < optimum * 1.01
    assert evaluate(trainer, module, data, ["train"])["train/primal"] == pytest.approx(objective(w))

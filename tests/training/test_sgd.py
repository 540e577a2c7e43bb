"""The lazy optimizer against the update written out in full."""

import copy

import pytest
import torch
from torch import nn

from m3n_torch.training.sgd import AveragedSGD

L2, POWER, RATES = 0.3, 2, (0.5, 0.05)


class Bags(nn.Module):
    def __init__(self, sparse, rows=30):
        super().__init__()
        self.table = nn.EmbeddingBag(rows, 3, mode="sum", sparse=sparse, dtype=torch.float64)
        self.head = nn.Linear(3, 2, dtype=torch.float64)

    def forward(self, ids):
        return self.head(self.table(ids)).sin().sum()


def optimizer_of(model):
    groups = [
        {"params": list(module.parameters()), "lr": rate}
        for module, rate in zip((model.table, model.head), RATES, strict=True)
    ]
    return AveragedSGD(model, groups, lr=1.0, l2=L2, averaging_power=POWER)


def train(model, optimizer, batches):
    for ids in batches:
        optimizer.train()
        optimizer.zero_grad()
        model(ids).backward()
        optimizer.step()


def written_out(model, batches):
    """The weighted mean of the iterates of proximal SGD with steps lr / (1 + l2 * lr * t)."""
    iterates = []
    for t, ids in enumerate(batches):
        model.zero_grad()
        model(ids).backward()
        with torch.no_grad():
            for module, rate in zip((model.table, model.head), RATES, strict=True):
                size = rate / (1 + L2 * rate * t)
                for param in module.parameters():
                    param.copy_((param - size * param.grad) / (1 + size * L2))
        iterates.append(copy.deepcopy(model.state_dict()))
    weights = [(t + 1) ** POWER for t in range(len(batches))]
    return {
        name: sum(w * iterate[name] for w, iterate in zip(weights, iterates, strict=True))
        / sum(weights)
        for name in iterates[0]
    }


def seeded(sparse):
    torch.manual_seed(0)
    return Bags(sparse), torch.randint(30, (40, 4, 5))


@pytest.mark.parametrize("sparse", [False, True])
def test_average_equals_the_update_written_out(sparse):
    model, batches = seeded(sparse)
    optimizer = optimizer_of(model)
    for part in batches.chunk(4):
        train(model, optimizer, part)
        optimizer.eval()
    torch.testing.assert_close(model.state_dict(), written_out(*seeded(sparse=False)))


@pytest.mark.parametrize("sparse", [False, True])
def test_saved_state_continues_exactly(sparse):
    whole, batches = seeded(sparse)
    train(whole, optimizer_of(whole), batches)

    first, _ = seeded(sparse)
    optimizer = optimizer_of(first)
    train(first, optimizer, batches[:15])
    second = Bags(sparse)
    resumed = optimizer_of(second)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    second.load_state_dict(first.state_dict())
    train(second, resumed, batches[15:])

    torch.testing.assert_close(second.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_averaged_model_computes_with_its_plain_weights():
    model, batches = seeded(sparse=True)
    train(model, optimizer_of(model), batches)
    plain = Bags(sparse=False)
    plain.load_state_dict(model.state_dict())
    assert model(batches[0]) == plain(batches[0])


def test_step_writes_only_the_rows_in_the_batch():
    model = Bags(sparse=True, rows=1000)
    before = model.table.weight.detach().clone()
    optimizer = optimizer_of(model)
    train(model, optimizer, torch.tensor([[[3, 7]], [[7, 500]]]))
    changed = (model.table.weight != before).any(1).nonzero().flatten()
    assert changed.tolist() == [3, 7, 500]


def test_step_without_gradients_changes_nothing():
    model, _ = seeded(sparse=True)
    before = copy.deepcopy(model.state_dict())
    optimizer = optimizer_of(model)
    optimizer.train()
    optimizer.step()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_step_on_the_average_is_refused():
    model, batches = seeded(sparse=False)
    optimizer = optimizer_of(model)
    model(batches[0]).backward()
    with pytest.raises(RuntimeError, match=r"call train\(\)"):
        optimizer.step()

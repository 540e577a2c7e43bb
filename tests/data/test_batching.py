import numpy as np
import pytest
import torch

from m3n_torch.core.errors import InputError
from m3n_torch.data import Arrays
from m3n_torch.data.batching import group_examples
from tests.data.samples import fitted

LENGTHS = np.random.default_rng(0).integers(1, 30, size=101)


@pytest.fixture
def archive(tmp_path):
    """Each position's feature is the index of its sequence."""
    features = np.repeat(np.arange(len(LENGTHS)), LENGTHS)[:, None]
    np.savez(tmp_path / "a.npz", features=features, labels=features[:, 0] % 3, lengths=LENGTHS)
    return tmp_path / "a.npz"


def members(batches):
    return [batch.inputs["features"][:, 0, 0].long().tolist() for batch in batches]


@pytest.mark.parametrize(("batch_size", "max_tokens"), [(8, None), (None, 60), (4, 25)])
def test_batches_partition_the_examples_within_their_limits(batch_size, max_tokens):
    counts = set()
    for seed in range(5):
        groups = group_examples(LENGTHS, batch_size, max_tokens, np.random.default_rng(seed))
        counts.add(len(groups))
        assert sorted(np.concatenate(groups)) == list(range(len(LENGTHS)))
        for group in groups:
            assert len(group) <= (batch_size or np.inf)
            assert len(group) == 1 or len(group) * LENGTHS[group].max() <= (max_tokens or np.inf)
    assert len(counts) == 1


def test_bucketing_leaves_little_padding():
    groups = group_examples(LENGTHS, None, 100, np.random.default_rng(0))
    assert sum(len(group) * LENGTHS[group].max() for group in groups) < 1.1 * LENGTHS.sum()


def test_order_depends_on_seed_and_epoch_alone(archive):
    source = fitted(Arrays, archive, max_tokens=100)
    first = members(source.training_batches(seed=1, epoch=2))
    assert first == members(source.training_batches(seed=1, epoch=2))
    assert first != members(source.training_batches(seed=1, epoch=3))
    assert first != members(source.training_batches(seed=2, epoch=2))


def test_ranks_share_the_batches_of_a_single_rank(archive):
    source = fitted(Arrays, archive, batch_size=4)
    ranks = [source.training_batches(rank=rank, world_size=3) for rank in range(3)]
    for whole, *shares in zip(*map(members, [source.training_batches(), *ranks]), strict=True):
        assert sorted(whole) == sorted(np.concatenate(shares))
    assert sorted(batch.global_size for batch in ranks[2]) == [1] + [4] * 25


def test_evaluation_repeats_no_example(archive):
    source = fitted(Arrays, archive, eval_max_tokens=300)
    ranks = [members(source.evaluation_batches("train", rank=r, world_size=4)) for r in range(4)]
    assert len(set(map(len, ranks))) == 1
    assert sorted(i for rank in ranks for batch in rank for i in batch) == list(range(101))


def test_a_batch_pads_gold_and_masks_the_padding(archive):
    for batch in fitted(Arrays, archive).training_batches():
        (indices,), mask = members([batch]), batch.layout["mask"]
        assert mask.sum(1).tolist() == LENGTHS[indices].tolist()
        assert torch.equal(batch.gold, torch.where(mask, torch.tensor(indices)[:, None] % 3, -100))


def test_held_out_examples_are_not_trained_on(archive):
    source = fitted(Arrays, archive, val_fraction=0.2)
    train, val = (np.concatenate(members(source.evaluation_batches(n))) for n in ("train", "val"))
    assert len(val) == 20
    assert sorted([*train, *val]) == list(range(101))
    assert source.split("test") is None


@pytest.mark.parametrize(
    "option", [{"batch_size": 0}, {"max_tokens": "many"}, {"val_fraction": 1}], ids=str
)
def test_a_bad_limit_is_named(option):
    with pytest.raises(InputError, match=f"data.{next(iter(option))}"):
        Arrays(**option)

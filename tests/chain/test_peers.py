"""Agreement with pytorch-crf and torch-struct."""

import pytest
import torch

import m3n_torch as m3n


@pytest.fixture
def batch():
    torch.manual_seed(0)
    lengths = torch.tensor([12, 7, 2, 9])
    return torch.randn(4, 12, 5), torch.arange(12) < lengths.unsqueeze(1), torch.randint(5, (4, 12))


def test_pytorch_crf_state_gives_the_same_loss_gradients_and_labels(batch):
    crf = pytest.importorskip("torchcrf").CRF(5, batch_first=True)
    for parameter in crf.parameters():
        torch.nn.init.normal_(parameter)
    layer = m3n.nn.ChainLayer(5)
    layer.load_state_dict(crf.state_dict())
    emissions, mask, gold = batch
    chain = layer(emissions, mask)
    for reduction in ("none", "sum", "mean", "token_mean"):
        ours = m3n.nn.LogLoss(reduction=reduction)(chain, gold)
        theirs = -crf(emissions, gold, mask, reduction)
        torch.testing.assert_close(ours, theirs)
    (ours + theirs).backward()
    for name, parameter in crf.named_parameters():
        torch.testing.assert_close(layer.get_parameter(name).grad, parameter.grad)
    labels = [row[kept].tolist() for row, kept in zip(chain.argmax(), mask, strict=True)]
    assert labels == crf.decode(emissions, mask)


@pytest.mark.filterwarnings("ignore:.*arg_constraints")
def test_torch_struct_gives_the_same_marginals_entropy_and_ranking(batch):
    torch_struct = pytest.importorskip("torch_struct")
    (unary, mask, _), transition = batch, torch.randn(4, 11, 5, 5)
    chain = m3n.Chain(unary, transition, mask=mask)
    edges = transition + unary[:, 1:, None, :]
    edges[:, 0] += unary[:, 0, :, None]
    theirs = torch_struct.LinearChainCRF(edges.mT.contiguous(), mask.sum(1))
    torch.testing.assert_close(chain.log_partition(), theirs.partition)
    torch.testing.assert_close(chain.entropy(), theirs.entropy)
    torch.testing.assert_close(chain.edge_marginals(), theirs.marginals.mT)
    torch.testing.assert_close(chain.marginals()[:, 1:], theirs.marginals.sum(3))
    scores, labelings = chain.topk(4)
    torch.testing.assert_close(scores, theirs.kmax(4).T)
    later_labels = theirs.topk(4).sum(4).argmax(3).masked_fill(~mask[:, 1:], -100)
    assert torch.equal(labelings[:, :, 1:], later_labels)

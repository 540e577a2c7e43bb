import pytest
import torch
from torch import nn

from m3n_torch.core.errors import InputError
from m3n_torch.nn.encoders import ImageCNN, SparseLinear
from m3n_torch.nn.encoders.tokens import MaskedBiLSTM


def test_masked_bilstm_equals_torchs_on_the_kept_positions():
    ours, reference = MaskedBiLSTM(3, 4), nn.LSTM(3, 4, bidirectional=True)
    forward, backward = (lstm.state_dict() for lstm in ours.directions)
    reference.load_state_dict(forward | {f"{name}_reverse": w for name, w in backward.items()})
    inputs, mask = torch.randn(2, 5, 3), torch.tensor([[1, 1, 1, 0, 0], [0, 1, 0, 1, 1]]).bool()
    for states, row, kept in zip(ours(inputs, mask), inputs, mask, strict=True):
        torch.testing.assert_close(states[kept], reference(row[kept])[0])


def test_sparse_linear_equals_a_dense_product_and_has_a_sparse_gradient():
    encoder = SparseLinear(num_features=50, output_size=3)
    weight = nn.init.normal_(encoder.weights.weight)
    features = torch.randint(10, (4, 6, 5), generator=torch.Generator().manual_seed(0))
    expected = nn.functional.one_hot(features, 50).sum(2)[..., 1:].float() @ weight[1:]
    scores = encoder(features.int(), torch.ones(4, 6))
    torch.testing.assert_close(scores, expected)

    ours, dense = (torch.autograd.grad(s.sin().sum(), weight)[0] for s in (scores, expected))
    assert ours.is_sparse
    torch.testing.assert_close(ours.to_dense(), dense)


def test_images_are_distorted_only_in_training():
    torch.manual_seed(0)
    encoder = ImageCNN((3, 6, 6), output_size=2, dropout=0, distortion=0.2)
    inputs = torch.rand(1, 2, 3, 6, 6), torch.ones(1, 2)
    assert not torch.equal(encoder(*inputs), encoder(*inputs))
    assert torch.equal(encoder.eval()(*inputs), encoder(*inputs))
    with pytest.raises(InputError, match=r"have shape \[128\]"):
        ImageCNN((128,), output_size=2)

"""Encoders of token ids, as the `Vocabulary` featurizer makes them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

UNKNOWN = 1
"""The id of a token or character outside the vocabulary. 0 is padding."""


def _packing(mask: Tensor, reverse: bool = False) -> Tensor:
    """Where each position goes so that the kept ones come first, in order or reversed."""
    seen, length = mask.cumsum(1), mask.sum(1, keepdim=True)
    kept = length - seen if reverse else seen - 1
    return torch.where(mask, kept, length + (~mask).cumsum(1) - 1)[..., None]


def _pack(values: Tensor, packing: Tensor) -> Tensor:
    return torch.zeros_like(values).scatter(1, packing.expand_as(values), values)


def _unpack(values: Tensor, packing: Tensor) -> Tensor:
    return values.gather(1, packing.expand_as(values))


class MaskedBiLSTM(nn.Module):
    """One bidirectional LSTM layer that skips masked positions.

    Each direction reads a copy with the padding moved to the end. Unlike packed sequences, that
    takes any mask, runs on the CPU's fused kernels and never waits for a GPU.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.directions = nn.ModuleList(
            nn.LSTM(input_size, hidden_size, batch_first=True) for _ in range(2)
        )

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        if inputs.is_cpu and torch.is_autocast_enabled("cpu"):
            # Autocast picks a 16-bit LSTM kernel even on processors that have none.
            with torch.autocast("cpu", enabled=False):
                return self(inputs.float(), mask)
        states = []
        for lstm, reverse in zip(self.directions, (False, True), strict=True):
            packing = _packing(mask, reverse)
            states.append(_unpack(lstm(_pack(inputs, packing))[0], packing))
        return torch.cat(states, dim=-1)


class TokenEmbedding(nn.Module):
    """Joins an embedding of each input column and, optionally, a BiLSTM over the spelling."""

    def __init__(
        self,
        vocabulary_sizes: Sequence[int],
        embedding_size: int,
        num_characters: int,
        word_dropout: float,
        small_size: int = 32,
    ) -> None:
        super().__init__()
        sizes = [embedding_size] + [small_size] * (len(vocabulary_sizes) - 1)
        self.columns = nn.ModuleList(map(self._table, vocabulary_sizes, sizes))
        self.word_dropout = word_dropout
        self.output_size = sum(sizes)
        if num_characters:
            self.characters = self._table(num_characters, small_size)
            self.speller = MaskedBiLSTM(small_size, small_size)
            self.output_size += 2 * small_size

    @staticmethod
    def _table(count: int, size: int) -> nn.Embedding:
        table = nn.Embedding(count, size)
        # Rare words get few updates, and would stay mostly noise at torch's unit variance.
        nn.init.normal_(table.weight, std=0.1)
        return table

    def forward(
        self, tokens: Tensor, mask: Tensor, spellings: Tensor | None, spelling_index: Tensor | None
    ) -> Tensor:
        columns = list(torch.where(mask[..., None], tokens, 0).unbind(-1))
        if self.training and self.word_dropout:
            dropped = torch.rand(mask.shape, device=mask.device) < self.word_dropout
            columns[0] = columns[0].masked_fill(dropped, UNKNOWN)
        parts = [table(ids) for table, ids in zip(self.columns, columns, strict=True)]

        if spellings is not None and spelling_index is not None:
            present = spellings != 0
            states = self.speller(self.characters(spellings), present)
            # An LSTM's outputs are above -1, so the padding never wins the maximum.
            words = states.masked_fill(~present[..., None], -1).amax(1)
            parts.append(nn.functional.embedding(torch.where(mask, spelling_index, 0), words))
        return torch.cat(parts, dim=-1)


class _TokenEncoder(nn.Module, ABC):
    """Embeds the tokens, and leaves it to a subclass to put them in context."""

    def __init__(
        self, embedding: TokenEmbedding, size: int, output_size: int, dropout: float
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(size, output_size)

    def forward(
        self,
        tokens: Tensor,
        mask: Tensor,
        spellings: Tensor | None = None,
        spelling_index: Tensor | None = None,
    ) -> Tensor:
        """Encode a batch.

        Args:
            tokens: The id in each input column, `[B,T,C]`.
            mask: Which positions are kept, `[B,T]`.
            spellings: Character ids of the batch's distinct words, `[W,L]`, padded with 0.
            spelling_index: Each token's row in `spellings`, `[B,T]`.
        """
        mask = mask.bool()
        embedded = self.embedding(tokens, mask, spellings, spelling_index)
        return self.output(self.dropout(self.in_context(embedded, mask)))

    @abstractmethod
    def in_context(self, embedded: Tensor, mask: Tensor) -> Tensor:
        """Mix the positions of `[B,T,D]` embeddings."""


class TokenCNN(_TokenEncoder):
    """Residual convolutions along the sequence.

    Args:
        vocabulary_sizes: Number of ids in each input column.
        output_size: Size of the vector made for each position.
        num_characters: Number of character ids, or 0 if the batch has no spellings.
        embedding_size: Size of the first column's embedding.
        hidden_size: Channels of each convolution.
        num_layers: Number of convolutions.
        kernel_size: Positions that each convolution reads.
        dropout: Rate before the output layer.
        word_dropout: Share of training tokens that are read as unknown.
    """

    def __init__(
        self,
        vocabulary_sizes: Sequence[int],
        output_size: int,
        num_characters: int = 0,
        embedding_size: int = 32,
        hidden_size: int = 96,
        num_layers: int = 3,
        kernel_size: int = 5,
        dropout: float = 0.1,
        word_dropout: float = 0.0,
    ) -> None:
        embedding = TokenEmbedding(vocabulary_sizes, embedding_size, num_characters, word_dropout)
        super().__init__(embedding, hidden_size, output_size, dropout)
        sizes = [embedding.output_size] + [hidden_size] * (num_layers - 1)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(size, hidden_size, kernel_size, padding="same") for size in sizes
        )

    def in_context(self, embedded: Tensor, mask: Tensor) -> Tensor:
        packing = _packing(mask)
        kept = _pack(mask[..., None].to(embedded.dtype), packing).transpose(1, 2)
        hidden = _pack(embedded, packing).transpose(1, 2)
        for depth, convolution in enumerate(self.convolutions):
            update = convolution(hidden * kept).relu()
            hidden = hidden + update if depth else update
        return _unpack(hidden.transpose(1, 2), packing)


class BiLSTM(_TokenEncoder):
    """Bidirectional LSTMs over words and, if the batch has spellings, their characters.

    The arguments are those of `TokenCNN`, but `hidden_size` is per direction and `dropout` also
    applies to each layer's input. After Lample et al. (2016), "Neural architectures for named
    entity recognition".
    """

    def __init__(
        self,
        vocabulary_sizes: Sequence[int],
        output_size: int,
        num_characters: int = 0,
        embedding_size: int = 64,
        hidden_size: int = 128,
        num_layers: int = 1,
        dropout: float = 0.3,
        word_dropout: float = 0.05,
    ) -> None:
        embedding = TokenEmbedding(vocabulary_sizes, embedding_size, num_characters, word_dropout)
        super().__init__(embedding, 2 * hidden_size, output_size, dropout)
        sizes = [embedding.output_size] + [2 * hidden_size] * (num_layers - 1)
        self.layers = nn.ModuleList(MaskedBiLSTM(size, hidden_size) for size in sizes)

    def in_context(self, embedded: Tensor, mask: Tensor) -> Tensor:
        hidden = embedded
        for layer in self.layers:
            hidden = layer(self.dropout(hidden), mask)
        return hidden

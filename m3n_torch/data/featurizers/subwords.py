"""Subword ids for a Hugging Face encoder, in overlapping windows so that no word is dropped."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from m3n_torch.core.errors import InputError
from m3n_torch.data.example import Example
from m3n_torch.data.featurizers.base import Encoded, Featurizer, read_column
from m3n_torch.data.options import at_least
from m3n_torch.data.ragged import Ragged, lengths_of, pad, padding_mask
from m3n_torch.nn.encoders.transformer import hugging_face


class Subwords(Featurizer):
    """Gives the encoder `input_ids` and `attention_mask [W,S]`, and `word_index [B,T]`.

    It reads the first input column. The tokenizer and the model's configuration go into the
    checkpoint, so a trained model needs no download.

    Args:
        name: A model on the Hugging Face Hub, or a folder.
        window: Most subwords that the model sees at once, special ones included. It is lowered to
            the model's own limit. Windows overlap by half, and a word is read in the one where it
            is most central.
        max_pieces: A word is cut after this many subwords.
    """

    def __init__(self, name: str, window: int = 512, max_pieces: int = 16) -> None:
        self.name = name
        self.window = at_least(1, "model.featurizer.window", window)
        self.max_pieces = at_least(1, "model.featurizer.max_pieces", max_pieces)
        self._pretrained: str | None = None

    def fit(self, examples: Sequence[Example]) -> None:
        with hugging_face(self.name) as transformers:
            config = transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.name, add_prefix_space=True, trust_remote_code=False
            )
        if not tokenizer.is_fast:
            raise InputError(f"{self.name} has no tokenizer that the `tokenizers` library can run")

        probe = tokenizer("a", return_special_tokens_mask=True)
        ordinary = np.flatnonzero(np.logical_not(probe["special_tokens_mask"]))
        prefix, suffix = probe["input_ids"][: ordinary[0]], probe["input_ids"][ordinary[-1] + 1 :]
        # RoBERTa and its kin reserve their first two position embeddings.
        positions = getattr(config, "max_position_embeddings", -1) - 2
        window = min(self.window, tokenizer.model_max_length)
        room = (min(window, positions) if positions > 0 else window) - len(prefix) - len(suffix)
        if room < 1:
            raise InputError(f"a window of {self.window} leaves no room beside the special tokens")

        self._pretrained = self.name
        self.state = {
            "config": json.loads(config.to_json_string(use_diff=False)),
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
            "prefix": prefix,
            "suffix": suffix,
            "room": room,
            "padding": tokenizer.pad_token_id or 0,
            "unknown": tokenizer.unk_token_id or 0,
        }

    def encoder_arguments(self) -> dict[str, Any]:
        return {"config": self.state["config"], "pretrained": self._pretrained}

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.state["tokenizer"])
        tokenizer.no_padding()
        tokenizer.no_truncation()
        # A word that reads "[SEP]" is text like any other.
        tokenizer.encode_special_tokens = True
        return tokenizer

    def encode(self, examples: Sequence[Example]) -> Encoded:
        words, inverse = read_column(examples, 0)
        pieces = self._split_words(words)
        sentences = Ragged(inverse, lengths_of(examples))

        windows, counts, places = [], [], []
        for index in range(len(examples)):
            own_windows, own_places = self._cut(pieces, sentences[index])
            windows += own_windows
            counts.append(len(own_windows))
            places.append(own_places)
        window_ids = Ragged(np.concatenate(windows), lengths_of(windows))
        windows_of = Ragged(np.arange(len(windows)), np.array(counts))
        places_of = Ragged(np.concatenate(places), sentences.lengths)

        def collate(indices: np.ndarray) -> dict[str, Tensor]:
            # Some models cannot take an empty batch, so that one borrows a window.
            chosen = windows_of.joined(indices) if len(indices) else np.zeros(1, np.int64)
            input_ids = window_ids.padded(chosen, fill=self.state["padding"])
            counts, lengths = windows_of.lengths[indices], sentences.lengths[indices]
            window, offset = places_of.joined(indices).T
            window = window + np.repeat(np.cumsum(counts) - counts, lengths)
            return {
                "input_ids": input_ids,
                "attention_mask": torch.from_numpy(padding_mask(window_ids.lengths[chosen])).long(),
                "word_index": torch.from_numpy(pad(window * input_ids.shape[1] + offset, lengths)),
            }

        return Encoded(np.add.reduceat(window_ids.lengths, windows_of.starts), collate)

    def _split_words(self, words: list[str]) -> Ragged:
        encodings = self._tokenizer.encode_batch(
            [[word] for word in words], is_pretokenized=True, add_special_tokens=False
        )
        # A word that the tokenizer erases, such as a zero-width space, still needs a label.
        ids = [word.ids[: self.max_pieces] or [self.state["unknown"]] for word in encodings]
        return Ragged(np.fromiter(chain.from_iterable(ids), np.int64), lengths_of(ids))

    def _cut(self, pieces: Ragged, words: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """A sentence's windows, and for each word the window and the offset to read it at."""
        prefix, suffix, room = self.state["prefix"], self.state["suffix"], self.state["room"]
        ids, sizes = pieces.joined(words), pieces.lengths[words]
        last_start = max(len(ids) - room, 0)
        starts = np.append(np.arange(0, last_start, (room + 1) // 2), last_start)
        windows = [np.array([*prefix, *ids[start : start + room], *suffix]) for start in starts]

        first_pieces = np.cumsum(sizes) - sizes
        centres = starts + (room - 1) / 2
        window = np.searchsorted((centres[:-1] + centres[1:]) / 2, first_pieces)
        return windows, np.stack([window, first_pieces - starts[window] + len(prefix)], axis=1)

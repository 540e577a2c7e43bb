import random
import string

import numpy as np
import pytest
import torch

from m3n_torch.core.errors import InputError
from m3n_torch.data import Example
from m3n_torch.data.featurizers import Subwords
from m3n_torch.nn.encoders import Transformer

transformers = pytest.importorskip("transformers")


def encode(folder, sentences, **options):
    featurizer = Subwords(folder, **options)
    featurizer.fit([])
    examples = [Example([(word,) for word in words]) for words in sentences]
    return featurizer, featurizer.encode(examples).collate(np.arange(len(examples)))


def test_words_are_read_at_their_first_subword_with_pretrained_weights(tiny_bert):
    words = ["the", "a", "cats"]
    featurizer, inputs = encode(tiny_bert, [words])
    encoder = Transformer(output_size=3, **featurizer.encoder_arguments())
    assert all(module.training for module in encoder.modules())

    tokens = transformers.AutoTokenizer.from_pretrained(tiny_bert)(
        words, is_split_into_words=True, return_tensors="pt"
    )
    hidden = transformers.AutoModel.from_pretrained(tiny_bert)(**tokens).last_hidden_state
    expected = encoder.output(hidden[:, [tokens.word_ids().index(word) for word in range(3)]])
    torch.testing.assert_close(encoder.eval()(**inputs, mask=torch.ones(1, 3)), expected)


@pytest.mark.parametrize("window", [3, 4, 7, 512])
def test_windows_drop_no_word(tiny_bert, window):
    rng = random.Random(window)
    sentences = [
        [
            "".join(rng.choices(string.ascii_lowercase, k=rng.choice([1, 2, 30])))
            for _ in range(size)
        ]
        for size in (1, 60, 3, 17)
    ]
    _, inputs = encode(tiny_bert, sentences, window=window)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
    width = inputs["input_ids"].shape[1]
    assert width <= min(window, 12)
    for ids, present in zip(inputs["input_ids"], inputs["attention_mask"], strict=True):
        assert tokenizer.convert_ids_to_tokens(ids[present == 1][[0, -1]]) == ["[CLS]", "[SEP]"]
    for words, index in zip(sentences, inputs["word_index"], strict=True):
        firsts = inputs["input_ids"].flatten()[index[: len(words)]]
        assert tokenizer.convert_ids_to_tokens(firsts) == [word[0] for word in words]


def test_a_word_in_the_middle_has_context_on_both_sides(tiny_bert):
    _, inputs = encode(tiny_bert, [["a"] * 50], window=10)
    offsets = inputs["word_index"][0, 2:-2] % 10
    assert (offsets.min(), offsets.max()) == (3, 6)


def test_erased_and_special_looking_words_stay_ordinary_words(tiny_bert):
    _, inputs = encode(tiny_bert, [["\u200b", "[SEP]", "a"]])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
    tokens = tokenizer.convert_ids_to_tokens(inputs["input_ids"][0])
    assert tokens.count("[SEP]") == 1
    assert [tokens[index] for index in inputs["word_index"][0]] == ["[UNK]", "[UNK]", "a"]


def test_a_saved_config_cannot_pick_the_attention_code(tiny_bert):
    config = encode(tiny_bert, [["a"]])[0].state["config"]
    default = Transformer(config, 2).model.config._attn_implementation
    assert default != "eager"
    for key in ("attn_implementation", "_attn_implementation", "_attn_implementation_internal"):
        assert Transformer(config | {key: "eager"}, 2).model.config._attn_implementation == default


def test_frozen_layers(tiny_bert):
    config = encode(tiny_bert, [["a"]])[0].state["config"] | {"num_hidden_layers": 3}
    model = Transformer(config, 2, frozen_layers=2).model
    trained = {parameter for parameter in model.parameters() if parameter.requires_grad}
    assert trained == set(model.encoder.layer[2].parameters())
    with pytest.raises(InputError, match="from 0 to 3"):
        Transformer(config, 2, frozen_layers=4)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(InputError, match="cannot load the Hugging Face model"):
        Subwords(str(tmp_path)).fit([])

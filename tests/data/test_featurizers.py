import random

import numpy as np
import pytest

from m3n_torch.core.errors import InputError
from m3n_torch.data import Example
from m3n_torch.data.featurizers import Templates, Vocabulary


def sentence(text):
    return Example([tuple(token.split("/")) for token in text.split()])


def encode(featurizer, train, examples=None):
    featurizer.fit(train)
    examples = examples or train
    return featurizer.encode(examples).collate(np.arange(len(examples)))


def test_rare_and_new_tokens_are_unknown():
    train, test = [sentence("The/D cat/N the/D dog/N")], [sentence("THE/D cat/d"), sentence("x/N")]
    featurizer = Vocabulary(min_count=2, lowercase=True)
    assert encode(featurizer, train, test)["tokens"].tolist() == [
        [[2, 2], [1, 1]],
        [[1, 3], [0, 0]],
    ]
    assert featurizer.encoder_arguments() == {"vocabulary_sizes": [3, 4]}


def test_composed_and_decomposed_accents_are_one_word():
    assert encode(Vocabulary(), [sentence("caf\u00e9 cafe\u0301")])["tokens"].tolist() == [
        [[2], [2]]
    ]


def test_spellings_keep_case_and_both_ends_of_long_words():
    featurizer = Vocabulary(min_count=1, lowercase=True, characters=True)
    long = "0123456789" + "-" * 1000 + "abcdefghij"
    inputs = encode(featurizer, [sentence(f"Aa {long} Aa"), sentence("z")])
    alphabet = np.array(["", "?", *featurizer.state["characters"]])
    spelt = ["".join(alphabet[ids]) for ids in inputs["spellings"].numpy()]
    assert [[spelt[index] for index in row] for row in inputs["spelling_index"].tolist()] == [
        ["Aa", "0123456789abcdefghij", "Aa"],
        ["z", "", ""],
    ]


def test_templates_number_features_as_their_strings_would():
    rng = random.Random(0)
    words = ["Ab", "ab", "abb", "b", "Bab", "7"]

    def corpus(count):
        lengths = (rng.randint(1, 6) for _ in range(count))
        return [
            Example(
                [(rng.choice(words), rng.choice("xy"), rng.choice("xy")) for _ in range(length)]
            )
            for length in lengths
        ]

    def features(example, position):
        def at(offset, read, column=0):
            inside = 0 <= position + offset < len(example)
            return read(example.inputs[position + offset][column]) if inside else None

        return enumerate(
            [
                (),
                (at(-1, str), at(0, str)),
                (at(2, str.lower), at(0, lambda word: word.lower()[-2:])),
                at(0, lambda word: word.lower()[:1]),
                (at(1, str, 1), at(0, str)),
                (at(1, str, 2), at(0, str)),
            ]
        )

    templates = [
        "bias",
        "word[-1]+word[0]",
        "lower[+2]+suffix2[0]",
        "prefix1[0]",
        "column[1]+word[0]",
    ]
    train, test = corpus(8), corpus(30)
    seen = {f for example in train for at in range(len(example)) for f in features(example, at)}
    featurizer = Templates(templates)
    ids = encode(featurizer, train, train + test)["features"].tolist()
    pairs = {
        (feature if feature in seen else "new", ids[row][position][feature[0]])
        for row, example in enumerate(train + test)
        for position in range(len(example))
        for feature in features(example, position)
    }
    assert ("new", 0) in pairs
    assert sorted(id for _, id in pairs) == list(range(len(seen) + 1))
    assert featurizer.encoder_arguments() == {"num_features": len(seen) + 1}


@pytest.mark.parametrize("limit", [{"min_count": 2}, {"max_features": 1}])
def test_templates_can_drop_rare_features(limit):
    ids = encode(Templates(["word[0]"], **limit), [sentence("a b c b")])["features"]
    assert ids.flatten().tolist() == [0, 1, 0, 1]


def test_a_mistyped_template_is_named():
    with pytest.raises(InputError, match=r"'sufix3\[0\]' in the template"):
        Templates(["word[0]+sufix3[0]"])

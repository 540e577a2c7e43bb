import json
import math

import pytest

from m3n_torch.core.errors import InputError
from m3n_torch.data import Jsonl
from m3n_torch.data.featurizers import Vocabulary
from tests.data.samples import TAGS, WORDS, fitted, memorising_model, save, words_and_tags

TEXT = "".join(
    json.dumps({"tokens": words, "tags": tags}) + "\n"
    for words, tags in zip(WORDS, TAGS, strict=True)
)


@pytest.fixture
def source(tmp_path):
    path = save(tmp_path / "a.jsonl", "\ufeff" + TEXT.replace("\n", "\r\n\r\n"))
    return fitted(Jsonl, path, featurizer=Vocabulary(min_count=1))


def test_reading(source):
    assert words_and_tags(source) == (WORDS, TAGS)


def test_numbered_inputs(tmp_path):
    path = save(tmp_path / "a", '{"tokens": ["in", 1984], "pos": [15, 11], "tags": ["O", "O"]}')
    (example,) = fitted(Jsonl, path, input_keys=["tokens", "pos"]).examples("train")
    assert example.inputs == [("in", "15"), ("1984", "11")]


def test_numbered_tags(tmp_path):
    path = save(tmp_path / "a", '{"w": ["a", "b"], "ner": [10, 2]}\n')
    options = {"input_keys": "w", "tag_key": "ner"}
    assert fitted(Jsonl, path, **options).label_names == ["2", "10"]
    named = fitted(Jsonl, path, tag_names=list("abcdefghijk"), **options)
    assert named.examples("train")[0].tags == ["k", "c"]
    with pytest.raises(InputError, match="line 1: the tag 10"):
        fitted(Jsonl, path, tag_names=["O"], **options)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"tokens": ["a"], "tags": ["O"', "line 4 is not a whole JSON object"),
        ('[{"tokens": ["a"], "tags": ["O"]}]', "line 4: expected one JSON object"),
        ('{"tokens": ["a"], "labels": ["O"]}', "line 4 has no key 'tags'.*'labels'"),
        ('{"tokens": ["a", "b"], "tags": ["O"]}', "line 4: .* 2 in 'tokens', 1 in 'tags'"),
        ('{"tokens": "a b", "tags": ["O"]}', "line 4: 'tokens' must be a list of strings"),
        ('{"tokens": ["a"], "tags": [null]}', "line 4: 'tags' must be a list"),
        ('{"tokens": ["a"], "tags": [-100]}', "line 4: the tag -100 is negative"),
        ('{"tokens": ["\\ud83d"], "tags": ["O"]}', "line 4: .* surrogate"),
        ('{"tokens": ["a", "b"], "tags": ["O", "I-LOC"]}', "line 4, position 2: 'I-LOC' cannot"),
        ("[" * 100_000, "line 4 is nested too deeply"),
    ],
    ids=range(10),
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        fitted(Jsonl, save(tmp_path / "a", TEXT + line))


def test_prediction_keeps_each_object_as_written(source, tmp_path):
    path = save(tmp_path / "in", '{"id":1.10,"tokens":["Oslo"]} \n{"tokens": []}\n')
    source.predict(memorising_model(source), path, tmp_path / "out")
    assert (tmp_path / "out").read_text().splitlines() == [
        '{"id":1.10,"tokens":["Oslo"], "predicted": ["B-LOC"]}',
        '{"tokens": [], "predicted": []}',
    ]
    with pytest.raises(InputError, match="line 1 already has the key 'predicted'"):
        source.predict(memorising_model(source), tmp_path / "out", tmp_path / "again")


def test_marginals_and_k_best(source, tmp_path):
    path = save(tmp_path / "in", '{"tokens": ["Oslo"]}\n')
    source.predict(memorising_model(source), path, tmp_path / "out", marginals=True, k_best=3)
    entry = json.loads((tmp_path / "out").read_text())
    rare = 1 / (1 + math.exp(10))
    expected = {"O": rare, "B-LOC": 1 - rare, "I-LOC": 0}
    assert entry["predicted_marginals"] == [pytest.approx(expected, abs=2e-6)]
    assert entry["predicted_k_best"] == [
        {"score": 10, "tags": ["B-LOC"]},
        {"score": 0, "tags": ["O"]},
    ]

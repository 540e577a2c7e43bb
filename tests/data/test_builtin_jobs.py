import numpy as np
import pytest
from matplotlib.image import imread

from m3n_torch.core.errors import InputError
from m3n_torch.data import Handwriting, Segmentation
from m3n_torch.data.featurizers import Vocabulary
from m3n_torch.data.sources import handwriting
from tests.data.samples import fitted, memorising_model, save


def test_no_reference_sentence_is_in_two_splits():
    source = Segmentation()
    train, val, test = ([e.inputs for e in source.examples(n)] for n in ("train", "val", "test"))
    assert len(train) > 1000
    assert min(len(val), len(test)) > 100
    assert len({*train, *val, *test}) == len(train) + len(val) + len(test)


def test_segmenting_a_file(tmp_path):
    train = save(tmp_path / "train", "我 喜欢 图书馆\n\n")
    source = fitted(Segmentation, train, test=train, featurizer=Vocabulary(min_count=1))
    assert source.examples("train")[0].tags == "SBEBME"

    model = memorising_model(source)
    source.predict(model, save(tmp_path / "in", "图书馆我\n\n喜 欢我\n"), tmp_path / "out")
    assert (tmp_path / "out").read_text("utf-8") == "图书馆 我\n\n喜欢 我\n"
    source.predict(
        model, save(tmp_path / "in", "喜欢\n"), tmp_path / "out", marginals=True, k_best=3
    )
    assert (tmp_path / "out").read_text("utf-8") == "喜欢\t1.0000 1.0000\t喜欢\t喜 欢\t\n"
    assert source.label(model, ["喜欢我"]) == [["B", "E", "S"]]
    assert source.show(model, tmp_path) == "我喜欢图书馆\n我 喜欢 图书馆"


@pytest.fixture
def letters(tmp_path, monkeypatch):
    """A word "ab" in each fold, in place of the published file. Letter i has pixel i on."""
    lines = []
    for index in range(20):
        fold, position = divmod(index, 2)
        head = [index + 1, "ab"[position], -1 if position else index + 2, fold, position + 1, fold]
        lines.append("".join(f"{field}\t" for field in [*head, *np.eye(128, dtype=int)[index]]))
    path = save(tmp_path / "letter.data", "\n".join(lines))
    monkeypatch.setattr(handwriting, "fetch", lambda dataset, split: path)
    return path


def folds(source, name):
    return [int(word.inputs[0].argmax()) // 2 for word in source.examples(name)]


def test_folds(letters):
    assert folds(Handwriting(), "train") == [1]
    assert folds(Handwriting(), "test") == [0, *range(2, 10)]
    assert folds(Handwriting(train_folds=[0, 5], test_folds=9), "test") == [9]
    assert folds(Handwriting(folds_file=str(letters), train_folds=3), "train") == [3]
    assert folds(Handwriting(train=letters), "test") == []
    with pytest.raises(InputError, match="different folds"):
        Handwriting(test_folds=[1, 2])


def test_pixels_run_row_by_row(letters):
    word = fitted(Handwriting, letters).examples("train")[5]
    assert np.argwhere(word.inputs).tolist() == [[0, 1, 2], [1, 1, 3]]


def test_predicting_and_drawing_letters(letters, tmp_path):
    source = fitted(Handwriting, letters, test=letters)
    model = memorising_model(source, "features")
    source.predict(model, letters, tmp_path / "out")
    rows = [line.split("\t") for line in (tmp_path / "out").read_text().splitlines()]
    assert [row[:-1] for row in rows] == [line.split() for line in letters.read_text().splitlines()]
    assert [row[-1] for row in rows] == ["a", "b"] * 10

    assert "predictions.png" in source.show(model, tmp_path)
    assert imread(tmp_path / "predictions.png").std() > 0


def test_a_cut_file_is_refused(letters):
    text = letters.read_text()
    with pytest.raises(InputError, match="line 20: expected id, letter"):
        fitted(Handwriting, save(letters, text[:-10]))
    with pytest.raises(InputError, match="line 19: the file ends inside a word"):
        fitted(Handwriting, save(letters, text.rpartition("\n")[0]))

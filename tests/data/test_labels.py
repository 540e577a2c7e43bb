import pytest
import torch

from m3n_torch.core.errors import InputError
from m3n_torch.data import Conll
from tests.data.samples import fitted, memorising_model, save


def tagged(path, text):
    """One word per tag; a bar ends a sentence."""
    return save(path, "".join("\n" if tag == "|" else f"w {tag}\n" for tag in text.split()))


@pytest.mark.parametrize(
    ("tags", "scheme"),
    [
        ("B-X I-X O B-Y", "BIO"),
        ("B I O", "BIO"),
        ("I-X B-X O I-Y", "IOB1"),
        ("B-X I-X E-X S-Y O", "BIOES"),
        ("B-X L-X U-Y O", "BILOU"),
        ("B M E S", "BMES"),
        ("NN VB -LRB- B", None),
        ("B E H O S T", None),
        ("O", None),
    ],
)
def test_the_scheme_is_told_from_the_tags(tmp_path, tags, scheme):
    source = fitted(Conll, tagged(tmp_path / "a", tags))
    assert source.labels.scheme == scheme
    assert source.monitor == ("f1" if scheme else "accuracy")
    assert (source.layer_arguments()["constraints"] is None) == (scheme is None)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ("B-X I-X O I-X B-Y", "a, line 4: 'I-X' cannot follow 'O'"),
        ("B-X I-X | I-X O B-X", "a, line 4: 'I-X' cannot start a sequence"),
        ("S-X B-X E-X B-X | O", "a, line 4: 'B-X' cannot end a sequence"),
        ("label | B-X I-X", "a, line 1: 'label' is not a tag of this scheme"),
        ("B-X O " * 9 + "I-X O " * 8, r"(?s)8 tag\(s\) break the BIO scheme.*and 3 more"),
    ],
)
def test_tags_that_break_the_scheme_are_located(tmp_path, tags, message):
    path = tagged(tmp_path / "a", tags)
    with pytest.raises(InputError, match=message):
        fitted(Conll, path)
    assert fitted(Conll, path, scheme=None).split("train") is not None


def test_evaluation_files_are_held_to_the_scheme_too(tmp_path):
    source = fitted(Conll, tagged(tmp_path / "a", "B-X O"), test=tagged(tmp_path / "b", "O I-X"))
    with pytest.raises(InputError, match="b, line 2: 'I-X' cannot follow 'O'"):
        source.split("test")


def test_without_constraints_misplaced_tags_are_only_reported(tmp_path, caplog):
    source = fitted(Conll, tagged(tmp_path / "a", "B-X O I-X O B-X"), constrain=False)
    (batch,) = source.evaluation_batches("train")
    assert caplog.text.count("a, line 3: 'I-X' cannot follow 'O'") == 1
    assert source.metrics()(predicted=batch.gold, gold=batch.gold)["f1"] == 1
    with pytest.raises(InputError, match="'0' is not a tag of this scheme"):
        fitted(Conll, tagged(tmp_path / "a", "B-X 0"), constrain=False)


def test_a_sequence_that_the_labels_cannot_tag_is_located(tmp_path):
    source = fitted(Conll, tagged(tmp_path / "a", "B-X E-X"))
    with pytest.raises(InputError, match=r"b, line 4: .* length 1"):
        source.predict(memorising_model(source), tagged(tmp_path / "b", "O O | O"), tmp_path / "c")


@pytest.mark.parametrize("scheme", ["BIO", None])
def test_unseen_labels_are_reported_and_count_as_wrong(tmp_path, caplog, scheme):
    test = tagged(tmp_path / "b", "B-X O B-X I-X O B-Y I-Y")
    source = fitted(Conll, tagged(tmp_path / "a", "B-X O"), test=test, scheme=scheme)
    (batch,) = source.evaluation_batches("test")
    assert "b, line 4: 'I-X' (1 in all)" in caplog.text
    assert "b, line 6: 'B-Y'" in caplog.text

    predicted = [source.label_names.index(tag) for tag in ["B-X", "O", "B-X", "O", "O", "O", "O"]]
    scores = source.metrics()(predicted=torch.tensor([predicted]), gold=batch.gold)
    assert scores["accuracy"] == pytest.approx(4 / 7)
    if scheme:
        assert (scores["precision"], scores["recall"]) == pytest.approx((1 / 2, 1 / 3))


def test_a_column_of_words_is_not_taken_for_tags(tmp_path):
    with pytest.raises(InputError, match="5,001 different tags"):
        fitted(Conll, tagged(tmp_path / "a", " ".join(f"t{i}" for i in range(5001))))

import os
import random
import re
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from m3n_torch.metrics import LabelAccuracy, SpanScores


def as_ids(sentences, names):
    rows = [torch.tensor([names.index(tag) for tag in tags]) for tags in sentences]
    return pad_sequence(rows, batch_first=True, padding_value=-100)


def score(predicted, gold, scheme="BIO", strict=False):
    names = sorted({tag for tags in predicted + gold for tag in tags})
    metric = SpanScores(names, scheme, strict=strict)
    for part in (slice(None, 7), slice(7, None)):
        metric.update(as_ids(predicted, names)[part], as_ids(gold, names)[part])
    return {name: value.item() for name, value in metric.compute().items()}


def random_tags(prefixes):
    rng = random.Random(0)
    names = ["O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("X", "two-words"))]
    gold = [rng.choices(names, k=rng.randint(1, 12)) for _ in range(400)]
    return [[rng.choice([tag, tag, rng.choice(names)]) for tag in tags] for tags in gold], gold


@pytest.mark.parametrize(
    ("scheme", "prefixes", "strict_scheme"),
    [
        ("BIO", "BI", None),
        ("IOB1", "BI", None),
        ("BIOES", "BIES", None),
        ("BIO", "BI", "IOB2"),
        ("BIOES", "BIES", "IOBES"),
        ("BILOU", "BILU", "BILOU"),
    ],
)
def test_agrees_with_seqeval_on_random_tags(scheme, prefixes, strict_scheme):
    metrics, schemes = (pytest.importorskip(f"seqeval.{name}") for name in ("metrics", "scheme"))
    predicted, gold = random_tags(prefixes)
    mode = {"mode": "strict", "scheme": getattr(schemes, strict_scheme)} if strict_scheme else {}
    report = metrics.classification_report(gold, predicted, output_dict=True, **mode)
    expected = {
        name.removesuffix("-score") + suffix: report[row][name]
        for row, suffix in [("micro avg", ""), ("X", "/X"), ("two-words", "/two-words")]
        for name in ("precision", "recall", "f1-score")
    }
    assert score(predicted, gold, scheme, bool(strict_scheme)) == pytest.approx(expected)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("scheme", "prefixes"), [("BMES", "BMES"), ("BILOU", "BILU")])
def test_other_spellings_of_bioes_score_alike(scheme, prefixes, strict):
    respelt = score(*random_tags(prefixes), scheme, strict)
    assert respelt == score(*random_tags("BIES"), "BIOES", strict)


def test_strict_iob1_allows_b_only_after_its_own_type():
    predicted = [["I-X", "B-X", "O", "B-X", "I-X", "B-Y"]]
    gold = [["I-X", "B-X", "O", "I-X", "I-X", "I-Y"]]
    assert score(predicted, gold, "IOB1")["recall"] == 1
    strict = score(predicted, gold, "IOB1", strict=True)
    assert (strict["precision"], strict["recall"]) == (1, 0.5)


def test_masked_positions_are_skipped_and_their_neighbours_joined():
    metric = SpanScores(["O", "B-X", "I-X"], strict=True)
    scores = metric(torch.tensor([[99, 1, 0, 2, 1]]), torch.tensor([[-100, 1, -100, 2, -100]]))
    assert scores["f1"] == 1
    assert metric.counts.sum(0)[0] == 3


def test_no_spans_score_zero_and_a_foreign_id_is_refused():
    assert score([["O"]], [["O"]]) == {"precision": 0, "recall": 0, "f1": 0}
    with pytest.raises(ValueError, match="predicted must be -100 or one of the 1 label ids"):
        SpanScores(["O"]).update(torch.tensor([[1]]), torch.tensor([[0]]))


def test_reproduces_the_conlleval_sample():
    folder = Path(os.environ.get("M3N_DATA", ""), "conlleval")
    if not folder.is_dir():
        pytest.skip("needs conlleval/output.txt and expected.txt under M3N_DATA")
    blocks = (folder / "output.txt").read_text().strip().split("\n\n")
    gold, predicted = (
        [[line.split()[column] for line in block.splitlines()] for block in blocks]
        for column in (2, 3)
    )
    _, total, *per_type = (folder / "expected.txt").read_text().strip().splitlines()
    accuracy, *expected = re.findall(r"\d+\.\d\d", total + "".join(per_type))

    scores = score(predicted, gold)
    suffixes = ["", *(f"/{line.split(':')[0].strip()}" for line in per_type)]
    keys = [name + suffix for suffix in suffixes for name in ("precision", "recall", "f1")]
    assert {key: f"{100 * value:.2f}" for key, value in scores.items()} == dict(
        zip(keys, expected, strict=True)
    )
    names = sorted({tag for tags in predicted + gold for tag in tags})
    assert f"{100 * LabelAccuracy()(as_ids(predicted, names), as_ids(gold, names)):.2f}" == accuracy

import json
import os
from pathlib import Path

import pytest

import m3n_torch as m3n
from tests.cli.commands import metrics, run, sentences


def test_evaluate_repeats_the_runs_scores(trained, checkpoint, corpus, capsys, tmp_path):
    run("evaluate", f"checkpoint={checkpoint}", "output=test.json")
    run("evaluate", f"checkpoint={checkpoint}", "output=val.json", "split=val")
    again = json.loads(Path("test.json").read_text()) | json.loads(Path("val.json").read_text())
    assert again == {key: metrics(trained)[key] for key in again}
    assert f"{again['test/f1/PER']:.4f}" in capsys.readouterr().out

    run("evaluate", f"checkpoint={checkpoint}", "output=file.json", f"input={corpus / 'val.txt'}")
    assert json.loads(Path("file.json").read_text())["test/f1"] == again["val/f1"]
    assert {path.name for path in tmp_path.iterdir()} == {"test.json", "val.json", "file.json"}


def test_evaluate_never_replaces_the_runs_data(checkpoint, corpus, fails):
    options = [f"checkpoint={checkpoint}", f"output={corpus / 'test.txt'}"]
    assert "would replace" in fails("evaluate", *options)


def test_predict_labels_an_unlabelled_file_as_python_does(checkpoint, tmp_path):
    words = [[word for word, _ in rows] for rows in sentences(9, seed=5)]
    Path("in.txt").write_text("\n\n".join("\n".join(sentence) for sentence in words))
    run("predict", f"checkpoint={checkpoint}", "input=in.txt", "output=new/out.txt")

    blocks = Path("new/out.txt").read_text().strip().split("\n\n")
    expected = m3n.load(checkpoint).predict(words)
    assert [[tuple(line.split()) for line in block.splitlines()] for block in blocks] == [
        list(zip(*pair, strict=True)) for pair in zip(words, expected, strict=True)
    ]
    assert {path.name for path in tmp_path.rglob("*")} == {"in.txt", "new", "out.txt"}


def test_predict_adds_marginals_and_k_best(checkpoint):
    Path("in.txt").write_text("Ada\nleft\n")
    options = [f"checkpoint={checkpoint}", "input=in.txt", "output=out.txt"]
    widths = []
    for more in ([], ["marginals=true"], ["marginals=true", "k_best=3"]):
        run("predict", *options, *more)
        widths.append(len(Path("out.txt").read_text().strip().splitlines()[-1].split()))
    assert widths[0] < widths[1] < widths[2]


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_predict_never_replaces_its_input(checkpoint, fails, link):
    Path("in.txt").write_text("Ada\n")
    if link:
        link("in.txt", "alias.txt")
    output = "alias.txt" if link else "./in.txt"
    options = [f"checkpoint={checkpoint}", "input=in.txt"]
    assert "would replace" in fails("predict", *options, f"output={output}")
    assert "would replace" in fails("predict", *options, f"output={checkpoint}")
    assert Path("in.txt").read_text() == "Ada\n"


def test_failed_prediction_leaves_the_old_output(checkpoint, fails, tmp_path):
    Path("in.txt").write_bytes(b"Ada\n\n" * 9000 + b"\xff\n")
    Path("out.txt").write_text("old")
    Path("out.txt").chmod(0o600)
    options = [f"checkpoint={checkpoint}", "input=in.txt", "output=out.txt"]
    assert "line 18001" in fails("predict", *options, "+data.eval_max_tokens=256")
    assert Path("out.txt").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"in.txt", "out.txt"}

    run("predict", *options, "+data.encoding=latin-1")
    assert Path("out.txt").read_bytes().count(b"\xff") == 1
    assert Path("out.txt").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("device=abacus", "abacus"),
        ("k_best=-1", "k_best"),
        ("k_best=1000000", "k_best"),
        ("output=null", "output"),
        ("marginals=no", "marginals"),
        ("trust=null", "trust"),
        ("output=.", "not a regular file"),
    ],
)
def test_bad_prediction_option(checkpoint, corpus, fails, option, named):
    options = [f"checkpoint={checkpoint}", f"input={corpus / 'test.txt'}", "output=out.txt"]
    assert named in fails("predict", *options, option)

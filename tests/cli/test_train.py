import csv
import json
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import m3n_torch as m3n
from m3n_torch.cli.command import CONFIG_FOLDER
from tests.cli.commands import metrics, run, scores, sentences, weights, write_columns

LOSSES = sorted(path.stem for path in (CONFIG_FOLDER / "loss").glob("*.yaml"))


def history(folder):
    return torch.load(folder / "checkpoints" / "last.ckpt", weights_only=True)["history"]


def test_run_folder(trained):
    config = OmegaConf.to_container(OmegaConf.load(trained / "config.yaml"))
    assert config["data"]["featurizer"] == config["model"]["featurizer"]
    assert "epoch 2: train/loss" in (trained / "train.log").read_text()
    assert {path.name for path in (trained / "checkpoints").iterdir()} == {"best.ckpt", "last.ckpt"}
    for name in ("learning_curve", "transitions", "confusions"):
        assert (trained / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert {"val/f1", "test/f1", "test/f1/PER", "test/accuracy"} <= scores(trained).keys()
    assert all(0 <= score <= 1 for score in scores(trained).values())


def test_both_loggers_get_every_epoch(trained):
    expected = pytest.approx([epoch["val/f1"] for epoch in history(trained)])
    with (trained / "csv" / "version_0" / "metrics.csv").open() as file:
        assert [float(row["val/f1"]) for row in csv.DictReader(file) if row["val/f1"]][
            :3
        ] == expected
    events = EventAccumulator(str(trained / "tensorboard" / "version_0")).Reload()
    assert [event.value for event in events.Scalars("val/f1")][:3] == expected


def test_accuracy_is_that_of_the_best_checkpoints_predictions(trained, checkpoint):
    tagged = list(sentences(23, seed=2))
    predicted = m3n.load(checkpoint).predict([[word for word, _ in rows] for rows in tagged])
    right = [
        tag == guess
        for rows, guesses in zip(tagged, predicted, strict=True)
        for (_, tag), guess in zip(rows, guesses, strict=True)
    ]
    assert metrics(trained)["test/accuracy"] == pytest.approx(sum(right) / len(right))


def test_default_output_is_a_new_folder_and_the_run_ends_with_a_table(sparse, capsys):
    for _ in range(2):
        run("train", *sparse, "trainer.max_epochs=1", "trainer.enable_progress_bar=true")
    first, _ = Path("runs").iterdir()
    printed = capsys.readouterr().out
    assert "Epoch 0" in printed
    assert f"{metrics(first)['test/f1']:.4f}" in printed


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_learns(deep, loss, tmp_path):
    run("train", *deep, f"loss={loss}", "trainer.gradient_clip_val=1", "output=.")
    # Always answering O gets a third right.
    assert metrics(tmp_path)["test/accuracy"] > 0.55


def test_early_stopping_keeps_the_best_epoch_and_stays_stopped(deep, tmp_path):
    options = [*deep, "trainer.max_epochs=40", "patience=2", "output=."]
    run("train", *options)
    curve = [epoch["val/f1"] for epoch in history(tmp_path)]
    assert len(curve) == curve.index(max(curve)) + 3 < 40
    assert metrics(tmp_path)["val/f1"] == pytest.approx(max(curve))

    run("train", *options, "resume=true")
    assert len(history(tmp_path)) == len(curve)


def test_without_validation_the_last_weights_are_kept(sparse, tmp_path):
    run("train", *sparse, "data.val=null", "data.val_fraction=0", "output=.")
    torch.testing.assert_close(weights(tmp_path, "best"), weights(tmp_path), rtol=0, atol=0)
    assert "val/f1" not in metrics(tmp_path)


@pytest.mark.parametrize("end", ["trainer.check_val_every_n_epoch=2", "trainer.max_steps=14"])
def test_final_weights_are_validated_and_saved_whatever_the_intervals(sparse, tmp_path, end):
    run("train", *sparse, "save_every=2", end, "output=.")
    assert len(history(tmp_path)) == 3
    assert "val/f1" in history(tmp_path)[-1]


def test_a_trial_run_can_leave_parts_out(sparse, tmp_path):
    limits = ["trainer.limit_train_batches=1", "trainer.limit_test_batches=0", "~logger"]
    run("train", *sparse, *limits, "output=.")
    assert not scores(tmp_path)


@pytest.mark.parametrize("recipe", ["deep", "sparse"])
def test_transitions_have_their_own_rate(recipe, request, tmp_path):
    run("train", *request.getfixturevalue(recipe), "optimizer.transition_lr=0", "output=.")
    assert not weights(tmp_path)["model.layer.transitions"].any()
    assert metrics(tmp_path)["test/accuracy"] > 0.55


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_other_precisions_train_and_load(deep, precision, trained, tmp_path):
    run("train", *deep, f"trainer.precision={precision}", "trainer.gradient_clip_val=5", "output=.")
    assert metrics(tmp_path)["train/loss"] == pytest.approx(metrics(trained)["train/loss"], rel=0.3)
    assert m3n.load("checkpoints/best.ckpt").predict([["we", "saw"]]) == [["O", "O"]]


@pytest.mark.parametrize("recipe", ["deep", "sparse"])
def test_compiled_training_gives_the_same_weights(recipe, request, tmp_path, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    # The default backend would spend most of a minute in the C++ compiler.
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda *a, **k: compile(*a, **k, backend=backend))
    torch.compiler.reset()
    for choice in ("true", "false"):
        run("train", *request.getfixturevalue(recipe), f"compile={choice}", f"output=is_{choice}")
    torch.testing.assert_close(weights(tmp_path / "is_true"), weights(tmp_path / "is_false"))
    # The last batch of an epoch has one example, a size that torch compiles apart.
    assert 1 <= len(graphs) <= 4


def test_label_names_stay_text(sparse, tmp_path, capsys):
    names = {"O": "${oc.env:HOME}", "PER": r"$\broken{$", "LOC": "[/bold]"}
    tagged = [[(word, names[tag[-3:]]) for word, tag in rows] for rows in sentences(20, seed=0)]
    file = write_columns(tmp_path / "odd.txt", tagged)
    files = [f"data.{split}={file}" for split in ("train", "val", "test")]
    run("train", *sparse, *files, "plots=true", "output=.")
    assert (tmp_path / "confusions.png").exists()
    assert "[/bold]" in capsys.readouterr().out
    assert set(m3n.load("checkpoints/best.ckpt").label_names) == set(names.values())


def test_users_encoder_from_their_config_folder(base, tmp_path, fails):
    target = "tests.cli.plugins.Lookup"
    (tmp_path / "mine" / "model").mkdir(parents=True)
    config = {"defaults": [{"layer": "chain"}], "encoder": {"_target_": target}}
    (tmp_path / "mine" / "model" / "lookup.yaml").write_text(json.dumps(config))
    run("train", "--config-dir", "mine", *base, "model=lookup", "optimizer.lr=0.5", "output=.")

    options = ["checkpoint=checkpoints/best.ckpt", "output=again.json"]
    assert f"trust=['{target}']" in fails("evaluate", *options)
    run("evaluate", *options, f"trust=['{target}']")
    assert json.loads(Path("again.json").read_text())["test/f1"] == metrics(tmp_path)["test/f1"]

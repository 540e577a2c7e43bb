"""Mistakes end in a short message and a non-zero status; `fails` checks that much."""

import subprocess
import sys

import pytest
from pytorch_lightning.strategies import SingleDeviceStrategy

from m3n_torch import InputError
from tests.cli.commands import metrics, run, weights

SPOILT = "loss._target_=tests.cli.plugins.Spoilt"


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("trainer.max_epoch=1", "max_epoch"),
        ("+trainer.max_epoch=1", "max_epoch"),
        ("loss=hing", "hinge"),
        ("logger=null", "group"),
        ("+loss.margin=2", "margin"),
        ("+loss.rescale=slak", "slak"),
        ("+optimizer.momentum=0.9", "momentum"),
        ("+model.encoder.depth=2", "depth"),
        ("+data.colums=2", "colums"),
        ("model.encoder._target_=nowhere.Encoder", "nowhere"),
        ("model.encoder.hidden_size=-1", "model.encoder"),
        ("optimizer.lr=fast", "optimizer.lr"),
        ("optimizer.lr=nan", "optimizer.lr"),
        ("optimizer.schedule=cosin", "cosine"),
        ("+trainer.callbacks.timer._target_=pytorch_lightning.callbacks.Timer", "a list"),
        ("trainer.precision=17", "17"),
        ("trainer.max_epochs=many", "trainer"),
        ("trainer.max_epochs=-1", "max_epochs"),
        ("trainer.accumulate_grad_batches=0", "accumulate_grad_batches"),
        ("seed=-1", "seed"),
        ("seed=${nothing}", "nothing"),
        ("patience=0", "patience"),
        ("resume=some/last.ckpt", "resume"),
        ("data.train=missing.txt", "missing.txt"),
        ("data.test=missing.txt", "missing.txt"),
        ("output=/dev/null/run", "/dev/null"),
    ],
)
def test_bad_option(deep, fails, option, named):
    assert named in fails("train", *deep, option)


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("trainer.precision=bf16-true", "mixed precision"),
        ("trainer.val_check_interval=100", "val_check_interval"),
    ],
)
def test_bad_option_for_sgd(sparse, fails, option, named):
    assert named in fails("train", *sparse, option)


def test_adamw_refuses_sparse_gradients(base, fails):
    assert "optimizer=sgd" in fails("train", *base, "model=templates", "optimizer=adamw")


def test_nccl_refuses_sparse_gradients(sparse, fails, monkeypatch):
    monkeypatch.setattr(SingleDeviceStrategy, "process_group_backend", "nccl", raising=False)
    assert "NCCL" in fails("train", *sparse)


def test_patience_needs_validation(deep, fails):
    assert "data.val" in fails("train", *deep, "patience=1", "data.val=null", "data.val_fraction=0")


@pytest.mark.parametrize(
    ("text", "named"), [("", "bad.txt holds no"), ("a O\nb O\nc\n", "bad.txt, line 3")]
)
def test_bad_file_fails_before_training(deep, fails, tmp_path, text, named):
    (tmp_path / "bad.txt").write_text(text)
    assert named in fails("train", *deep, "data.test=bad.txt", "output=.")
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize("command", ["evaluate", "predict", "export"])
def test_truncated_checkpoint(command, checkpoint, corpus, fails, tmp_path):
    (tmp_path / "cut.ckpt").write_bytes(checkpoint.read_bytes()[:-100])
    input = [] if command == "export" else [f"input={corpus / 'test.txt'}"]
    assert "cut.ckpt is truncated" in fails(command, "checkpoint=cut.ckpt", "output=o.pt2", *input)
    assert [path.name for path in tmp_path.iterdir()] == ["cut.ckpt"]


def test_a_real_process_prints_one_line_without_loading_lightning():
    program = (
        "import atexit, sys; from m3n_torch.cli.predict import main;"
        "atexit.register(lambda: print('pytorch_lightning' in sys.modules)); main()"
    )
    options = ["checkpoint=none.ckpt", "input=a", "output=b"]
    done = subprocess.run([sys.executable, "-c", program, *options], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "False\n")
    assert done.stderr == "error: there is no checkpoint file at none.ckpt\n"


def test_missing_option(fails):
    assert "needs checkpoint=" in fails("evaluate")


def test_traceback_on_request(deep, monkeypatch):
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with pytest.raises(InputError, match="missing"):
        run("train", *deep, "data.train=missing.txt")


def test_finished_run_is_not_overwritten(deep, trained, fails):
    before = {path: path.read_bytes() for path in trained.rglob("*") if path.is_file()}
    assert "resume=true" in fails("train", *deep, f"output={trained}")
    assert "seed was 0" in fails("train", *deep, f"output={trained}", "resume=true", "seed=1")
    assert {path: path.read_bytes() for path in trained.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("name", ["config.yaml", "metrics.json", "status.json"])
def test_users_own_file_is_not_overwritten(fails, tmp_path, name):
    (tmp_path / name).write_text('{"mine": true}')
    assert name in fails("train", "output=.")
    assert (tmp_path / name).read_text() == '{"mine": true}'


# Lightning turns "16-mixed" into bfloat16 on a CPU; this keeps float16 and its gradient scaler.
SCALED = [
    "trainer.precision=null",
    "+trainer.plugins=[{_target_:pytorch_lightning.plugins.MixedPrecision,"
    "precision:16-mixed,device:cpu}]",
]


@pytest.mark.parametrize("precision", [[], SCALED], ids=["float32", "float16"])
@pytest.mark.parametrize("recipe", ["deep", "sparse"])
def test_a_few_non_finite_steps_are_skipped(recipe, precision, request, tmp_path):
    spoilt = [SPOILT, "+loss.first=2", "+loss.last=4", "+loss.factor=nan"]
    run("train", *request.getfixturevalue(recipe), *spoilt, *precision, "output=.")
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())
    assert metrics(tmp_path)["test/accuracy"] > 0.55
    assert "skipped 3 step(s)" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize(
    ("factor", "batch_size", "cause"),
    [("inf", 1, "inf for 20 steps in a row: a gold"), ("nan", 8, "nan for 6 steps in a row: the")],
)
def test_a_loss_that_stays_non_finite_stops_the_run(sparse, fails, factor, batch_size, cause):
    spoilt = [SPOILT, "+loss.first=1", "+loss.last=999", f"+loss.factor={factor}"]
    assert cause in fails("train", *sparse, *spoilt, f"data.batch_size={batch_size}")


def test_diverged_weights_are_named_and_never_saved(sparse, fails, tmp_path):
    # The loss of the second epoch's last step is finite, but its update overflows.
    spoilt = [SPOILT, "+loss.first=12", "+loss.last=12", "+loss.factor=1e36"]
    message = fails("train", *sparse, *spoilt, "optimizer.lr=10", "optimizer.C=1e6", "output=.")
    assert "weights diverged" in message
    for name in ("best", "last"):
        assert all(tensor.isfinite().all() for tensor in weights(tmp_path, name).values())

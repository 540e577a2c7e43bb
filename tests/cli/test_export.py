import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import m3n_torch as m3n
from tests.cli.commands import run, sentences
from tests.cli.manual import blocks, commands


def encoded(predictor, words):
    """The tensors that the model gets for these sentences, and the labels that it gives them."""
    seen = []

    def model(batch):
        seen.append((batch.inputs | batch.layout, predictor.structure(batch)))
        return seen[-1][1]

    predictor.source.label(model, words)
    ((tensors, structure),) = seen
    return tensors, structure.argmax()


def batches(predictor):
    """Sizes that the exporter has not seen, with a single word among them."""
    words = [[word for word, _ in rows] for rows in sentences(13, seed=7)]
    return [encoded(predictor, some) for some in (words, [words[0] * 30], [["Ada"]])]


def test_the_manuals_commands_end_in_onnx_that_decodes_at_other_sizes(trained, checkpoint, corpus):
    shutil.copytree(trained, "runs/ner")
    shutil.copy(corpus / "test.txt", "test.txt")
    Path("new.txt").write_text("Ada\nleft\n")
    for program, *options in commands("commands.md"):
        run(program.removeprefix("m3n-"), *options)
    exec("\n".join(blocks("commands.md", "py")), {})

    session, predictor = onnxruntime.InferenceSession("model.onnx"), m3n.load(checkpoint)
    for tensors, labels in batches(predictor):
        (decoded,) = session.run(None, {name: tensor.numpy() for name, tensor in tensors.items()})
        np.testing.assert_array_equal(decoded, labels)
    state = json.loads(session.get_modelmeta().custom_metadata_map["source.json"])
    assert state["label_names"] == predictor.label_names


def test_exported_program_decodes_at_other_sizes(sparse):
    run("train", *sparse, "output=.")
    run("export", "checkpoint=checkpoints/best.ckpt", "output=model.pt2")
    program = torch.export.load("model.pt2")
    assert "m3n" not in {getattr(node.target, "namespace", "")[:3] for node in program.graph.nodes}
    for tensors, labels in batches(m3n.load("checkpoints/best.ckpt")):
        assert torch.equal(program.module()(tensors), labels)


@pytest.mark.parametrize("output", ["model.pt2", "model.txt"])
def test_refusal_leaves_no_file(deep, fails, tmp_path, output):
    target = "tests.cli.plugins.Branching"
    run("train", *deep, "~model.encoder", f"+model.encoder._target_={target}", "output=run")
    options = ["checkpoint=run/checkpoints/best.ckpt", f"trust=[{target}]", f"output={output}"]
    expected = "Branching with ChainLayer cannot" if output == "model.pt2" else ".onnx or .pt2"
    assert expected in fails("export", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]

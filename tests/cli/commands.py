"""Running the commands inside the test process, on a small made-up corpus."""

import importlib
import json
import logging
import random
import sys
from unittest import mock

import torch

NAMES = {"PER": ["Ada", "Alan", "Grace", "May"], "LOC": ["Paris", "Lima", "Oslo", "May"]}
WORDS = ["we", "saw", "in", "the", "met", "left", "and", "May"]


def sentences(count, seed):
    """Tagged sentences. "May" is ambiguous, so no model gets them all right."""
    rng = random.Random(seed)
    for _ in range(count):
        rows = []
        for _ in range(rng.randint(1, 6)):
            if kind := rng.choice([None, None, "PER", "LOC"]):
                prefixes = ["B", "I"][: rng.randint(1, 2)]
                rows += [(rng.choice(NAMES[kind]), f"{prefix}-{kind}") for prefix in prefixes]
            else:
                rows.append((rng.choice(WORDS), "O"))
        yield rows


def write_columns(path, tagged):
    blocks = ("".join(f"{word}\t{tag}\n" for word, tag in rows) for rows in tagged)
    path.write_text("\n".join(blocks), encoding="utf-8")
    return path


def run(command, *options):
    """Call `m3n-<command>` with these arguments, and undo what it does to logging."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    main = importlib.import_module(f"m3n_torch.cli.{command}").main
    try:
        # Hydra composes the whole config once more to look for a `hydra.mode`, which none sets.
        no_mode = mock.patch("hydra._internal.hydra.Hydra.get_mode", return_value=None)
        with no_mode, mock.patch.object(sys, "argv", [f"m3n-{command}", *map(str, options)]):
            main()
    finally:
        for handler in set(root.handlers) - set(handlers):
            handler.close()
        root.handlers[:] = handlers
        root.setLevel(level)


def weights(folder, name="last"):
    path = folder / "checkpoints" / f"{name}.ckpt"
    return torch.load(path, weights_only=True)["state_dict"]


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def scores(folder):
    return {key: value for key, value in metrics(folder).items() if not key.startswith("train/")}

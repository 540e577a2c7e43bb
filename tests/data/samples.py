"""A tiny corpus, and a model that knows its answers without being trained."""

import torch

from m3n_torch.nn import ChainLayer

SENTENCES = [
    [("The", "O"), ("Río", "B-LOC"), ("Grande", "I-LOC"), ("floods", "O")],
    [("#", "O"), ("1", "O"), ("#rain", "O")],
    [("Oslo", "B-LOC")],
]
TAGS = [[tag for _, tag in sentence] for sentence in SENTENCES]
WORDS = [[word for word, _ in sentence] for sentence in SENTENCES]


def column_text(separator=" ", gap=""):
    blocks = ("".join(separator.join(row) + "\n" for row in rows) for rows in SENTENCES)
    return f"{gap}\n".join(blocks)


def save(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def fitted(source_class, train, **options):
    source = source_class(train=train, **{"val_fraction": 0, **options})
    source.fit()
    return source


def words_and_tags(source):
    examples = source.examples("train")
    return [[row[0] for row in e.inputs] for e in examples], [list(e.tags) for e in examples]


def memorising_model(source, key="tokens"):
    """Scores 10 for the label that a position's input had in training, and 0 for the others."""
    known = {}
    for batch in source.evaluation_batches("train"):
        mask = batch.layout["mask"]
        for value, label in zip(batch.inputs[key][mask], batch.gold[mask], strict=True):
            known[value.numpy().tobytes()] = int(label)
    layer = ChainLayer(**source.layer_arguments()).requires_grad_(False)

    def model(batch):
        mask = batch.layout["mask"]
        unary = torch.zeros(*mask.shape, layer.num_labels)
        for row, position in mask.nonzero().tolist():
            label = known.get(batch.inputs[key][row, position].numpy().tobytes())
            if label is not None:
                unary[row, position, label] = 10
        return layer(unary, mask)

    return model

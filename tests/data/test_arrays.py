import tracemalloc

import numpy as np
import pytest

from m3n_torch.core.errors import InputError
from m3n_torch.data import Arrays
from tests.data.samples import fitted, memorising_model, save

LENGTHS = np.array([2, 0, 3])
FEATURES = np.arange(10.0).reshape(5, 2)
LABELS = np.array([0, 10, 2, 2, 0])
FLAT = {"features": FEATURES, "labels": LABELS, "lengths": LENGTHS}


def padded(mask):
    features, labels = np.full((3, 4, 2), np.nan), np.full((3, 4), -100)
    features[mask], labels[mask] = FEATURES, LABELS
    return {"features": features, "labels": labels}


LEFT = np.arange(4) < LENGTHS[:, None]
HOLES = np.array([[0, 1, 0, 1], [0, 0, 0, 0], [1, 0, 1, 1]])
LAYOUTS = {
    "flat": FLAT,
    "lengths": {**padded(LEFT), "lengths": LENGTHS},
    "fortran order": {**FLAT, "features": np.asfortranarray(FEATURES)},
    "mask": {**padded(HOLES == 1), "mask": HOLES},
}


def archive(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    return tmp_path / "a.npz"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_read_and_written_back(tmp_path, layout):
    arrays = {**LAYOUTS[layout], "ids": np.array(["a", "b", None])}
    source = fitted(Arrays, archive(tmp_path, arrays))
    assert source.label_names == ["0", "2", "10"]
    assert [example.tags for example in source.examples("train")] == [["0", "10"], ["2", "2", "0"]]

    labels, model = arrays.pop("labels"), memorising_model(source, "features")
    source.predict(model, archive(tmp_path, arrays), tmp_path / "out", marginals=True, k_best=2)
    with np.load(tmp_path / "out", allow_pickle=True) as output:
        for name, array in arrays.items():
            np.testing.assert_array_equal(output[name], array)
        np.testing.assert_array_equal(output["predicted"], labels)
        np.testing.assert_array_equal(output["predicted_k_best"][0], labels)
        np.testing.assert_allclose(output["predicted_marginals"].sum(-1), labels >= 0, atol=1e-5)
        assert output["predicted_k_best_scores"].tolist() == [[20, 10], [0, -np.inf], [30, 20]]
        assert output["predicted_label_names"].tolist() == source.label_names


def test_prediction_never_holds_the_whole_archive(tmp_path):
    small = {**FLAT, "features": FEATURES.repeat(500, axis=1)}
    source = fitted(Arrays, archive(tmp_path, small), eval_max_tokens=4)
    features = np.zeros((2000, 1000))
    path = archive(tmp_path, {"features": features, "lengths": np.full(100, 20)})
    model = memorising_model(source, "features")
    source.label(model, [features[:20]])  # Loads the kernels, which would count too.
    tracemalloc.start()
    try:
        assert source.predict(model, path, tmp_path / "out") == 100
        assert tracemalloc.get_traced_memory()[1] < features.nbytes / 4
    finally:
        tracemalloc.stop()
    with pytest.raises(InputError, match="already has an array named 'predicted'"):
        source.predict(model, tmp_path / "out", tmp_path / "again")


def test_padding_that_could_pass_for_something_else(tmp_path, caplog):
    arrays = padded(np.arange(4) < np.array([[1], [1], [3]]))
    singles = archive(tmp_path, {**arrays, "lengths": [1, 1, 1]})
    source = fitted(Arrays, singles)
    assert [example.inputs.shape for example in source.read(singles, False)] == [(1, 2)] * 3

    with pytest.raises(InputError, match="'mask' must be 1 at kept positions"):
        fitted(Arrays, archive(tmp_path, {**arrays, "mask": np.where(HOLES, 0, -np.inf)}))
    list(source.read(archive(tmp_path, {"features": np.nan_to_num(arrays["features"])}), False))
    assert caplog.text.count("ends in zeros") == 1


def test_named_labels_and_full_sequences(tmp_path):
    labels = np.array([["walk", "run"], ["run", "run"]])
    path = archive(tmp_path, {"features": np.arange(4).reshape(2, 2, 1), "labels": labels})
    source = fitted(Arrays, path)
    source.predict(memorising_model(source, "features"), path, tmp_path / "out")
    with np.load(tmp_path / "out") as output:
        assert output["predicted"].tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": None}, "no array named 'labels'"),
        ({"lengths": None}, "beside 'lengths'"),
        ({"lengths": np.array([2, 2])}, r"'features' must be of shape \[4,D\]"),
        ({"lengths": np.array([6, -1])}, "'lengths' must be whole numbers"),
        ({"labels": LABELS[:4]}, r"'labels' must be .* \[5\], got int64 of shape \[4\]"),
        ({"labels": LABELS - 100}, "holds -100 at a kept position"),
        ({"labels": LABELS + 0.5}, "holds 0.5 at a kept position"),
        ({"features": np.where(FEATURES == 7, 1e300, 0)}, "sequence 3, position 2: .* infinite"),
        ({"features": FEATURES.astype(object)}, "end to end"),
    ],
)
def test_a_bad_archive_is_refused_with_its_cause(tmp_path, change, message):
    arrays = {name: array for name, array in (FLAT | change).items() if array is not None}
    with pytest.raises(InputError, match=message):
        fitted(Arrays, archive(tmp_path, arrays)).split("train")


def test_a_truncated_archive_and_features_of_another_size(tmp_path):
    whole = archive(tmp_path, FLAT).read_bytes()
    with pytest.raises(InputError, match=r"not a whole \.npz"):
        fitted(Arrays, save(tmp_path / "cut.npz", whole[:-30]))
    source = fitted(Arrays, tmp_path / "a.npz")
    with pytest.raises(InputError, match=r"shape \[2\] at each position, got \[3\]"):
        source.label(None, [np.zeros((4, 3))])
    for sequence in ([[1, 2], [3]], [["a", "b"]]):
        with pytest.raises(InputError, match="sequence 1 must be an array of numbers"):
            source.label(None, [sequence])

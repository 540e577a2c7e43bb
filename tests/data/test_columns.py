import gzip

import pytest

from m3n_torch.core.errors import InputError
from m3n_torch.data import Conll
from m3n_torch.data.featurizers import Dense, Vocabulary
from tests.data.samples import (
    TAGS,
    WORDS,
    column_text,
    fitted,
    memorising_model,
    save,
    words_and_tags,
)

CLEAN, TABBED = column_text(), column_text("\t")
COMMENTS = "# id = 1\n# text = The Río Grande floods\n#\n#----\n# checked\n"
SAVED_AS = {
    "spaces": CLEAN,
    "tabs": TABBED,
    "aligned": column_text("    "),
    "tabs and spaces": TABBED.replace("floods\t", "floods ").replace("1\t", "1 \t\t"),
    "aligned with tabs": TABBED.replace("The\t", "The\t\t").replace("1\t", "1\t\t\t"),
    "joined files": "\ufeff" + CLEAN.replace("Oslo", "\ufeffOslo"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": TABBED.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "trailing separators": TABBED.replace("\n", "\t\n"),
    "whitespace between sentences": column_text("\t", gap=" \t"),
    "many blank lines": "\n\n" + column_text(gap="\n\n") + "\n\n",
    "docstart": "-DOCSTART- -X- -X- O\n\n" + CLEAN,
    "comments and spaces": COMMENTS + CLEAN.replace("Oslo", "# id = 3\nOslo") + "# the end",
    "comments and tabs": COMMENTS + TABBED,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_reads_alike(tmp_path, form):
    assert words_and_tags(fitted(Conll, save(tmp_path / "a", SAVED_AS[form]))) == (WORDS, TAGS)


def test_gzip_and_other_encodings(tmp_path):
    path = save(tmp_path / "a.txt.gz", gzip.compress(CLEAN.encode("utf-16")))
    assert words_and_tags(fitted(Conll, path, encoding="utf-16")) == (WORDS, TAGS)


def test_tokens_keep_their_inner_spaces(tmp_path):
    tabbed = fitted(Conll, save(tmp_path / "a", "New York\tN\n \tSPACE\n"))
    spaced = fitted(Conll, save(tmp_path / "b", "10\u00a0000 N\n\u3000 SPACE\n"))
    assert words_and_tags(tabbed)[0] == [["New York", " "]]
    assert words_and_tags(spaced)[0] == [["10\u00a0000", "\u3000"]]


def test_a_bare_column_of_tokens_with_spaces(tmp_path):
    path = save(tmp_path / "a", "in\nNew York\n")
    with pytest.raises(InputError, match=r"set data\.separator=tab"):
        list(Conll().read(path, labelled=False))
    (example,) = Conll(separator="tab").read(path, labelled=False)
    assert example.inputs == [("in",), ("New York",)]


def test_empty_cells_keep_their_place(tmp_path):
    path = save(tmp_path / "a", "a\t\tN\t\n\ufeff\tx\tV\tnote\n")
    source = fitted(Conll, path, input_columns=[0, 1], tag_column=2, featurizer=Vocabulary(1))
    assert source.examples("train")[0].inputs == [("a", ""), ("\ufeff", "x")]
    source.predict(memorising_model(source), path, tmp_path / "out")
    assert (tmp_path / "out").read_text() == "a\t\tN\t\tN\n\ufeff\tx\tV\tnote\tV\n"


@pytest.mark.parametrize("text", ["# id = 1\na x y 1\n\n", "# id 7\tdomain=en\na\tN\n\n"])
def test_a_comment_as_wide_as_a_row(tmp_path, caplog, text):
    assert words_and_tags(fitted(Conll, save(tmp_path / "a", text * 3)))[0] == [["a"]] * 3
    assert caplog.text.count("read as a comment") <= 1


def test_tags_in_place_of_an_input_are_reported(tmp_path, caplog):
    source = fitted(Conll, save(tmp_path / "a", "Oslo NNP B-LOC\n"), input_columns=[0, 1])
    source.read(save(tmp_path / "b", "Oslo B-LOC\n"), labelled=False)
    assert "the last column holds tags" in caplog.text


def test_a_doubtful_comment_is_reported_and_can_be_overruled(tmp_path, caplog):
    path = save(tmp_path / "a", "# SYM\n1 NUM\n")
    assert words_and_tags(fitted(Conll, path))[0] == [["1"]]
    assert "line 1: '# SYM' is read as a comment" in caplog.text
    assert words_and_tags(fitted(Conll, path, comments=False))[0] == [["#", "1"]]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("word tag\ncat N\n", "line 1 is read as a token. If it is a header"),
        ("Oslo B-LOC checked\n", "column 1 looks like span tags"),
        ("1 Oslo B-LOC\n2 is O\n", "column 0 numbers the tokens"),
    ],
)
def test_a_suspicious_layout_is_reported(tmp_path, caplog, text, warning):
    fitted(Conll, save(tmp_path / "a", text))
    assert warning in caplog.text


def test_chosen_columns(tmp_path, caplog):
    source = fitted(Conll, save(tmp_path / "a", "N 1 cat NN\n"), input_columns=[2, 3], tag_column=0)
    (example,) = source.examples("train")
    assert (example.inputs, example.tags) == ([("cat", "NN")], ["N"])
    (example,) = source.read(save(tmp_path / "b", "dog NN\n"), labelled=False)
    assert example.inputs == [("dog", "NN")]
    assert not caplog.text
    source.read(tmp_path / "a", labelled=False)
    assert "If the file lacks the tag column 0" in caplog.text


@pytest.mark.parametrize(
    "option",
    [
        {"input_columns": [-2]},
        {"tag_column": "ner"},
        {"encoding": "utf-9"},
        {"constrain": "no"},
        {"rank_limit": -1},
        {"eval_max_tokens": None},
        {"prediction_field": "id"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match=f"data.{next(iter(option))}"):
        Conll(**option)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a", "", "holds no examples"),
        ("a", "\n \n# nothing = here at all\n", "holds no examples"),
        ("a", "a O\nb\n", r"line 2 has 1 column\(s\).*line 1 has 2"),
        ("a", "a X O\n# O\n", r"line 2 has 2 column\(s\)"),
        ("a", "a\tO\nNew York\n", r"line 2 has 1 column\(s\) separated by tabs"),
        ("a", "a,O\nb,O\n", "line 1 has 1 column.*data.tag_column"),
        ("a", CLEAN.encode("cp1252"), "line 2 is not utf-8 text. Set data.encoding"),
        ("a", b"a O\n" * 5000 + b"\xff O\n", "line 5001 is not utf-8"),
        ("a", "a O\n".encode("utf-16-le"), "line 1 is not utf-8"),
        ("a.gz", gzip.compress(CLEAN.encode())[:-12], "cannot read .*a.gz"),
        ("a.gz", gzip.compress(b"a" * (2**24 + 1), 1), "line 1 is longer than"),
        ("a", "a O\n" * 100_001, "line 1: the sequence .* more than 100,000"),
        ("a", '"a"\t"O"\n', "every field in quotes"),
        ("a", "a\tN\tO\nNew York\tO\n", r"line 2 has 2 column\(s\)"),
        ("a", "a\tO\n\tO\n", "line 2 has no word"),
        ("a", "a\tO\nb\t\n", "line 2: the tag is empty"),
        ("a", "1" + "\t_" * 9 + "\n2" + "\t_" * 9, r"name it \*\.conllu"),
    ],
    ids=range(17),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        fitted(Conll, save(tmp_path / name, content))


def test_missing_files_and_wrong_models_are_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent: No such file"):
        fitted(Conll, tmp_path / "absent")
    with pytest.raises(InputError, match=r"set data\.train"):
        Conll().fit()
    with pytest.raises(InputError, match="reads arrays, but the data holds tokens"):
        Conll(featurizer=Dense())


@pytest.fixture
def source(tmp_path):
    train = save(tmp_path / "train", CLEAN)
    return fitted(Conll, train, featurizer=Vocabulary(min_count=1), eval_max_tokens=4)


def test_prediction_keeps_every_line_and_appends_a_column(source, tmp_path):
    text = "-DOCSTART- O\n\n# id = 1 of many\n" + (CLEAN + "\n\n") * 30 + "# all = done\n"
    count = source.predict(memorising_model(source), save(tmp_path / "in", text), tmp_path / "o.gz")
    rows = set(filter(None, CLEAN.splitlines()))
    expected = [f"{line} {line.split()[1]}" if line in rows else line for line in text.splitlines()]
    assert gzip.decompress((tmp_path / "o.gz").read_bytes()).decode().splitlines() == expected
    assert count == 90


def test_prediction_of_bare_tokens_with_marginals_and_k_best(source, tmp_path):
    path = save(tmp_path / "in", "Oslo\n\n#\n")
    source.predict(memorising_model(source), path, tmp_path / "out", marginals=True, k_best=3)
    # One token has two labelings under BIO, scoring 10 and 0: sigmoid(10) = 0.99995.
    assert (tmp_path / "out").read_text().splitlines() == [
        "Oslo\tB-LOC\t1.0000\tB-LOC\tO\t_",
        "",
        "#\tO\t1.0000\tO\tB-LOC\t_",
    ]


def test_prediction_starts_before_the_input_ends(source, tmp_path):
    calls, model = [], memorising_model(source)
    path = save(tmp_path / "in", "Oslo\n\n" * 100 + "ragged row\n")
    with pytest.raises(InputError, match="line 201"):
        source.predict(lambda batch: calls.append(1) or model(batch), path, tmp_path / "out")
    assert calls


def test_labelling_python_lists(source):
    model = memorising_model(source)
    assert source.label(model, [*WORDS, []]) == [*TAGS, []]
    for sequence in ("The Río Grande", ["in", 1984], [(None,)], None):
        with pytest.raises(InputError, match="sequence 2 must be a list of tokens"):
            source.label(model, [["Oslo"], sequence])
    with pytest.raises(InputError, match="sequence 1, position 1: the model reads 1 input"):
        source.label(model, [[("Oslo", "NNP")]])


def test_shown_sentences_escape_control_characters(tmp_path):
    path = save(tmp_path / "a", "\x1b[2J O\nOslo B-LOC\n")
    source = fitted(Conll, path, test=path, featurizer=Vocabulary(min_count=1))
    assert source.show(memorising_model(source), tmp_path) == r"\x1b[2J Oslo/B-LOC"

import conllu
import pytest

from m3n_torch.core.errors import InputError
from m3n_torch.data import Conll
from m3n_torch.data.featurizers import Vocabulary
from tests.data.samples import fitted, memorising_model, save, words_and_tags

TEXT = """\
#  sent_id=1
1-2\tcan't\t_\t_\t_\t_\t_\t_\t_\t_
1\tca\tcan\tAUX\tMD\t_\t0\troot\t0:root\t_
2\tn't\tnot\tPART\tRB\tPolarity=Neg\t1\tadvmod\t_\tSpaceAfter=No
2.1\tgo\tgo\tVERB\t_\t_\t_\t_\t1:xcomp\t_

1\t_\t_\tSYM\tNFP\t_\t0\troot\t_\t_
2\t10 000\t_\tNUM\tCD\t_\t1\tnummod\t_\t_

"""


@pytest.fixture
def source(tmp_path):
    return fitted(Conll, save(tmp_path / "a.conllu", TEXT), featurizer=Vocabulary(min_count=1))


def test_only_words_are_read(source):
    words, tags = words_and_tags(source)
    assert words == [["ca", "n't"], ["_", "10 000"]]
    assert tags == [["AUX", "PART"], ["SYM", "NUM"]]


def test_prediction_keeps_gold_and_adds_to_misc(source, tmp_path):
    line = "1\tca\t_\tVERB\t_\t_\t0\troot\t_\tSpacesAfter=\u00a0"
    model, output = memorising_model(source), tmp_path / "out.conllu"
    source.predict(model, save(tmp_path / "b.conllu", line), output)
    assert output.read_text() == f"{line}|Predicted=AUX\n"
    with pytest.raises(InputError, match="line 1 already has Predicted="):
        source.predict(model, output, tmp_path / "again")


def test_prediction_can_fill_a_field_and_changes_nothing_else(source, tmp_path):
    source.prediction_field = "upos"
    blank = TEXT
    for tag in source.label_names:
        blank = blank.replace(f"\t{tag}\t", "\t_\t")
    source.predict(memorising_model(source), save(tmp_path / "b.conllu", blank), tmp_path / "out")
    assert (tmp_path / "out").read_text() == TEXT


def test_marginals_and_k_best_go_into_misc(source, tmp_path):
    output = tmp_path / "out"
    source.predict(
        memorising_model(source), source.files["train"], output, marginals=True, k_best=1
    )
    misc = conllu.parse(output.read_text())[0][2]["misc"]
    assert misc == {"SpaceAfter": "No", "Predicted": "PART", "Marginal": "0.9999", "Best1": "PART"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tMD\t", "\t", "line 3: CoNLL-U has 10 columns, got 9"),
        ("\tMD\t", "\tMD\tx\t", "line 3: CoNLL-U has 10 columns, got more"),
        ("\tAUX\t", "\t_\t", "line 3: the word has no upos"),
        ("1\tca\t", "x\tca\t", "line 3 is not CoNLL-U"),
        ("_\n\n1\t", "_\n1\t", "line 6: expected word 3, got 1"),
    ],
)
def test_a_bad_line_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        fitted(Conll, save(tmp_path / "a.conllu", TEXT.replace(old, new)))


def test_the_tag_cannot_be_an_input():
    with pytest.raises(InputError, match="cannot also be"):
        Conll(input_fields=["form", "upos"])

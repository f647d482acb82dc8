import json

import numpy as np
import pytest

import keras_bert as kb
from keras_bert.datafiles import glue, squad
from keras_bert.datafiles.columns import Columns
from keras_bert.datafiles.examples import read_examples
from keras_bert.datafiles.swag import read_swag
from tests import support
from tests.support import read_conll

TEXTS, LABELS = ['Good, "very" good', "bad; so bad", "it is fine"], ["pos", "neg", "pos"]
CSV = 'text,label\n"Good, ""very"" good",pos\nbad; so bad,neg\nit is fine,pos\n'


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n\r\n"),
        CSV.encode("utf-16"),
        "My reviews,\nExported in May\n,\n" + CSV.replace("text,label", " Text , LABEL ") + ",\n",
        'sep=;\nid;Label;Review\n1;pos;"Good, ""very"" good"\n2;neg;"bad; so bad"\n3; POS ;it is fine\n',
        'text\tlabel\nGood, "very" good\tpos\nbad; so bad\tneg\nit is fine\tpos',
        'text\tlabel\n"Good, ""very"" good"\tpos\nbad; so bad\tneg\nit is fine\tpos',
        "\n".join(json.dumps({"text": text, "label": label}) for text, label in zip(TEXTS, LABELS, strict=True)),
    ],
)
def test_ordinary_tables_read_alike(file, content):
    examples = read_examples(file(content))
    assert (examples.texts, examples.labels, examples.label_names) == ((TEXTS,), LABELS, ("neg", "pos"))


@pytest.mark.parametrize("last", ["Total,b,1.5", "Grand total:,,1.5"])
def test_what_may_be_a_row_of_totals_is_refused_by_line(file, last):
    with pytest.raises(kb.InputError, match="line 3 looks like a row of totals"):
        read_examples(file(f"text1,text2,score\na,b,1.5\n{last}\n"))
    assert read_examples(file("text,score\nTotal,2.5\na,1.5\n")).labels == [2.5, 1.5]


def test_a_stray_quote_in_a_tsv_swallows_nothing(file):
    assert read_examples(file('label\ttext\na\t"open\nb\tshut"\n')).texts == (['"open', 'shut"'],)
    with pytest.raises(kb.InputError, match="line 2: bad quoting"):
        read_examples(file('label\ttext\tnote\na\t"open\nb\tshut\tx\n'))


@pytest.mark.parametrize(
    "content, columns, labels",
    [
        ("sentence1;sentence2;score\na;b;3,6\nc;d;1\n", {}, [3.6, 1.0]),
        ("text,label\na,1.0\nb,10\nc,1\n", {}, ["1", "10", "1"]),
        ("text,label\na,pos\nb,Pos.\nc,ｐｏｓ\n", {}, ["pos"] * 3),
        ("text,stars\na,4\nb,5\n", {"label_column": "Stars", "task_type": "regression"}, [4.0, 5.0]),
        ('{"text": "a", "labels": ["x", "y"]}\n{"text": "b", "labels": []}', {}, [["x", "y"], []]),
        ("text,labels\na,x|y\nb,\n", {"task_type": "multi_label"}, [["x", "y"], []]),
        ('text,labels\na,"3,0"\nb,1\n', {"task_type": "multi_label"}, [["3", "0"], ["1"]]),
        ('{"text": "a", "labels": [0, 1, 1.0]}\n{"text": "b", "labels": [0, 0, 0]}', {}, [["1", "2"], []]),
        ("text,labels\na,[0. 1. 1.]\nb,[1 0 0]\n", {}, [["1", "2"], ["0"]]),
        ("text,labels\na,\"['x', 'y z']\"\nb,[]\n", {}, [["x", "y z"], []]),
        ("text,label\na,[POS]\nb,[NEG]\n", {}, ["[POS]", "[NEG]"]),
        ("text,x,y\na,1,TRUE\nb,0,0\n", {"label_column": "x,y"}, [["x", "y"], []]),
        ("text,label\na,-1\nb,-1\n", {}, None),
        ("text\nwell, a\nb\n", {}, None),
    ],
)
def test_kinds_of_labels(file, content, columns, labels):
    assert read_examples(file(content), Columns(**columns)).labels == labels


@pytest.mark.parametrize(
    "content, message",
    [
        ("text,label\na,x\nb, c,y\n", "line 3: 3 cells"),
        ('text,label\na,x\n"b,y\nc,x\n', "line 3: bad quoting"),
        ("text,label\na,x\nb,\n", "line 3: the label is missing"),
        ('text,score\na,"1,234"\nb,2.5\n', "line 2: the score '1,234'"),
        ("what a film,pos\nnot my cup of tea,neg\n", "if the file has no header, give its number"),
        ("text,class,topic\na,b,c\n", "any of class, topic"),
        ("text,label\n", "no rows"),
        ("text,labels\na,[0 1 1]\nb,[nan 1 0]\nc,[1 0 0]\n", "line 3: the other rows hold a 0 or 1 for each of 3"),
        ("text,label\n,a\n,b\n", "empty in every row"),
    ],
)
def test_unclear_tables_are_refused_with_the_cause(file, content, message):
    with pytest.raises(kb.InputError, match=message):
        read_examples(file(content))


@pytest.mark.parametrize(
    "task, split, count",
    [
        ("CoLA", "dev", 1043),
        ("SST-2", "dev", 872),
        ("MRPC", "train", 3668),
        ("STS-B", "dev", 1500),
        ("QQP", "train", 23496),
        ("MNLI", "dev", 9815),
        ("QNLI", "dev", 5463),
        ("RTE", "dev", 277),
        ("WNLI", "dev", 71),
    ],
)
def test_glue_folders(task, split, count):
    folder = support.shared(f"data/glue/{task}")
    examples = glue.read_split(glue.find_task(task), folder, split)
    assert len(examples.labels) == len(examples.texts[-1]) == count
    if (folder / "test.tsv").exists():
        with pytest.raises(kb.InputError, match="has no labels"):
            glue.read_split(glue.find_task(task), folder, "test").require_labels()


def test_the_originals_xnli_layout(file, tmp_path):
    file('premise\thypo\tlabel\n"甲\t乙\tcontradictory\n', "multinli/multinli.train.zh.tsv")
    header = "language\tgold_label\ta\tb\tc\td\tsentence1\tsentence2\tmatch\n"
    file(header + "de\tneutral\t\t\t\t\tx\ty\t1\nzh\tentailment\t\t\t\t\t丙\t丁\t1\n", "xnli.dev.tsv")
    train, dev = (glue.read_split(glue.find_task("XNLI"), tmp_path, split) for split in ("train", "dev"))
    assert (train.texts, train.labels, dev.texts, dev.labels) == (
        (['"甲'], ["乙"]),
        ["contradiction"],
        (["丙"], ["丁"]),
        ["entailment"],
    )


def test_tensorflow_datasets_labels_are_mapped_by_name(tmp_path):
    import tensorflow_datasets as tfds

    names = ["entailment", "neutral", "contradiction"]
    features = {
        "premise": tfds.features.Text(),
        "hypothesis": tfds.features.Text(),
        "idx": np.int32,
        "label": tfds.features.ClassLabel(names=names),
    }
    rows = [{"premise": "a", "hypothesis": "b", "idx": index, "label": index} for index in range(3)]
    support.store_tfds(
        "my_nli", features, {"validation_matched": rows, "test_matched": [rows[0] | {"label": -1}]}, tmp_path
    )
    dev, test = (glue.read_tfds(glue.find_task("mnli"), "my_nli", str(tmp_path), split) for split in ("dev", "test"))
    assert dev.labels == names and dev.label_names[0] == "contradiction" and test.labels is None


@pytest.mark.parametrize(
    "content",
    [
        "-DOCSTART- -X- O\n\nAda NNP I-PER\nKing NNP I-PER\nBob NNP B-PER\n\n-DOCSTART- -X- O\n\n#tag NN O\n",
        "\ufeff# id = 1\r\nAda\tB-PER\r\nKing\tE-PER\r\nBob\ts-per \r\n\t\r\n-DOCSTART-\r\n#tag\to",
    ],
)
def test_conll_schemes_read_alike(file, content):
    text = read_conll(file(content))
    assert text.sentences == [["Ada", "King", "Bob"], ["#tag"]] and text.tags == [["B-PER", "I-PER", "B-PER"], ["O"]]
    assert text.join_documents(text.sentences) == text.sentences


@pytest.mark.parametrize("tags, kind", [("B I I B O", "ENTITY"), ("B M E S O", "ENTITY"), ("B-X M-X E-X S-X O", "X")])
def test_bare_and_bmes_tags_make_whole_entities(file, tags, kind):
    text = read_conll(file("".join(f"word {tag}\n" for tag in tags.split())))
    assert text.tags == [[f"B-{kind}", f"I-{kind}", f"I-{kind}", f"B-{kind}", "O"]]


def test_conll_faults(file):
    with pytest.raises(kb.InputError, match="line 2: 1 column"):
        read_conll(file("a O\nb\nc O\n"))
    with pytest.raises(kb.InputError, match="no tags"):
        read_conll(file("a\nb\n")).require_tags()


def test_squad_contexts_stay_as_given_and_answers_are_checked(file):
    def read(start):
        entry = {"id": 1, "question": "Who?", "answers": [{"text": "Ada", "answer_start": start}]}
        path = file(json.dumps({"data": [{"paragraphs": [{"context": "  Ada sat.", "qas": [entry]}]}]}))
        return squad.training_spans(squad.read_squad(path), path)

    assert read(2)[0][1] == (2, 5)
    with pytest.raises(kb.InputError, match="not at their answer_start"):
        read(40)
    with pytest.raises(kb.InputError, match=r"'qas' is missing under data\[0\].paragraphs\[0\]"):
        squad.read_squad(file('{"data": [{"paragraphs": [{"context": ""}]}]}'))


def test_an_empty_list_is_no_answer_only_among_answered_questions(file):
    def read(*lists):
        entries = [{"id": index, "question": "Who?", "answers": each} for index, each in enumerate(lists)]
        path = file(json.dumps({"data": [{"paragraphs": [{"context": "Ada", "qas": entries}]}]}))
        return [question.answers for question in squad.read_squad(path)]

    assert read([], [{"text": "Ada", "answer_start": 0}]) == [(), (("Ada", 0),)]
    assert read([], []) == [None, None]


def test_swag(file):
    swag = read_swag(file(',sent1,sent2,ending0,ending1,label\n0,"A, b.",She,sat.,ran.,1\n'))
    assert swag[1:] == (["A, b."], [["She sat.", "She ran."]], [1])
    with pytest.raises(kb.InputError, match="line 2: the label '2'"):
        read_swag(file("sent1,ending0,ending1,label\na,b,c,2\n"))


def test_an_answer_may_be_spaced_otherwise_than_its_context():
    question = squad.Question("1", "Who?", "It was Ada\xa0Lovelace.", (("Ada Lovelace", 7),))
    assert squad.training_spans([question], "train.json") == [(question, (7, 19))]


def test_a_column_is_not_the_label_just_because_its_values_repeat(file):
    with pytest.raises(kb.InputError, match="--label_column"):
        read_examples(file("text,annotator\n" + "a,sam\nb,kim\n" * 3)).require_labels()


def test_the_first_line_of_a_lone_column_is_not_taken_for_a_header(file):
    path = file("Loved it\nnot my cup of tea\nwhat a fine film\n", "new.csv")
    with pytest.raises(kb.InputError, match="--text_column"):
        read_examples(path, labelled=False)
    assert len(read_examples(path, Columns("0"), labelled=False).texts[0]) == 3

"""CoNLL's layouts, spans of characters and raw text."""

import json
import re

import pandas as pd
import pytest

import keras_bert as kb
from keras_bert.datafiles.entity_spans import Span, SpanRows, parse_spans, tags_from_spans
from keras_bert.datafiles.tagger_files import open_untagged, read_tagged
from keras_bert.scoring import entities
from tests import support
from tests.support import read_conll

CONLLU = """\
# newdoc id = a
# text = Ada can't go
1 Ada Ada PROPN NNP _ 4 nsubj _ _
2-3 can't _ _ _ _ _ _ _ _
2 ca can AUX MD _ 4 aux _ _
3 n't not PART RB _ 4 advmod _ _
4 go go VERB VB _ 0 root _ SpaceAfter=No
4.1 go go VERB VB _ _ _ _ _

# newdoc id = b
1 # # SYM NN _ 0 root _ _
2 7 7 NUM CD _ 1 nummod _ _
"""


@pytest.mark.parametrize("gap", ["\t", " "])
def test_a_treebank_gives_its_words_and_parts_of_speech(file, gap):
    path = file(re.sub("(?m)^\\d.*", lambda line: line[0].replace(" ", gap), CONLLU))
    text = read_conll(path)
    assert text.sentences == [["Ada", "ca", "n't", "go"], ["#", "7"]]
    assert text.tags == [["PROPN", "AUX", "PART", "VERB"], ["SYM", "NUM"]]
    assert text.documents == [1, 2]
    assert read_conll(path, 4).tags[1] == ["NN", "CD"]
    with pytest.raises(kb.InputError, match="of which 1 is the word"):
        read_conll(path, 1)


def test_the_english_web_treebank():
    text = read_conll(support.shared("data/ud_english_ewt/en_ewt-ud-dev.conllu"))
    assert len(text.sentences) == 2001
    assert text.sentences[0][:3] == ["From", "the", "AP"]
    assert len(text.label_names) == 17


@pytest.mark.parametrize(
    "content",
    [
        "1\tAda\tB-PER\n2\tKing\tI-PER\n3\tleft\tO\n\n1\tGo\tO\n",
        "#\tsource\t[2009]\n0 Ada B-PER\n1 King I-PER\n2 left O\n\n3 Go O\n",
        "Ada PER-B\nKing PER-I\nleft -\n\nGo -\n",
        "Word\tTag\nAda\tB-PER\nKing\tI-PER\nleft\tO\n\nGo\tO\n",
        "1\tAda\tPER_B\n2\tKing\tPER_I\n3\tleft\t-\n\n1\tGo\tO\n",
    ],
)
def test_numbered_rows_and_suffix_tags(file, content):
    text = read_conll(file(content))
    assert text.sentences == [["Ada", "King", "left"], ["Go"]]
    assert text.tags == [["B-PER", "I-PER", "O"], ["O"]]


def test_finding_no_entity_scores_nothing_with_suffix_tags(file):
    tags = read_conll(file("Ada PER-B\nKing PER-I\nsaw -\na -\nfilm -\n")).tags
    assert entities.score(tags, [["-"] * 5])["recall"] == 0
    assert entities.score(tags, [["PER-B", "PER-I", "-", "-", "-"]])["f1"] == 1


def test_words_that_are_numbers_and_tags_that_are_dashes_stay(file):
    text = read_conll(file("1 NUM\n- -\n2 NUM\n3 NUM\ngoals NOUN-S\n"))
    assert text.sentences == [["1", "-", "2", "3", "goals"]]
    assert text.tags == [["NUM", "-", "NUM", "NUM", "NOUN-S"]]


def test_a_blank_word_keeps_its_place(file):
    text = read_conll(file("Ada\tB-PER\n \tO\nleft\tO\n\tO\n\n\tGo\tO\n"))
    assert text.sentences == [["Ada", "", "left", ""], ["Go"]]
    given = open_untagged(text.name, input_format="conll")
    written = given.write(f"{text.name}.out", lambda part: {"tags": text.tags}, {"tags": [""]})
    assert read_conll(written).sentences == text.sentences


TEXTS = ["😀 Ada King left Paris.", " A fine day."]
SPANS = [[Span(2, 10, "PER"), Span(16, 21, "LOC")], []]


def regions(text, spans):
    """Label Studio counts as a browser does, so the emoji is two characters."""
    return [{"start": a + 1, "end": b + 1, "text": text[a:b], "labels": [label]} for a, b, label in spans]


EXPORTS = {
    "doccano": lambda text, spans: {"id": 1, "text": text, "label": spans[::-1], "Comments": []},
    "doccano with relations": lambda text, spans: {
        "text": text,
        "entities": [{"id": 1, "start_offset": a, "end_offset": b, "label": label} for a, b, label in spans],
    },
    "prodigy": lambda text, spans: (
        {"text": text, "answer": "accept", "label": "NER"}
        | ({"spans": [span._asdict() for span in spans]} if spans else {})
    ),
    "label studio": lambda text, spans: {
        "data": {"text": text},
        "annotations": [
            {"was_cancelled": True, "result": []},
            {"result": [{"type": "relation"}, *({"value": each} for each in regions(text, spans))]},
        ],
    },
    "label studio, short": lambda text, spans: {"text": text, "label": regions(text, spans)},
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_each_tools_export_reads_alike(file, tool):
    records = list(map(EXPORTS[tool], TEXTS, SPANS))
    for path in (file("\n".join(map(json.dumps, records))), file(json.dumps(records, indent=1), "tasks.json")):
        found = read_tagged(path)
        assert found.texts == TEXTS
        assert found.spans == SPANS
        assert found.label_names == ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")
        assert list(open_untagged(path).parts()) == [TEXTS]


def test_spans_in_parquet_and_csv(tmp_path):
    spans = [[span._asdict() for span in row] for row in SPANS]
    pd.DataFrame({"text": TEXTS, "spans": spans}).to_parquet(tmp_path / "in.parquet")
    pd.DataFrame({"text": TEXTS, "label": map(json.dumps, spans)}).to_csv(tmp_path / "in.csv")
    assert read_tagged(tmp_path / "in.parquet").spans == SPANS
    assert read_tagged(tmp_path / "in.csv").spans == SPANS


def test_offsets_in_a_csv_count_the_spaces_before_the_text(tmp_path):
    pd.DataFrame({"id": [1], "text": ["  Ada sat"], "label": ['[[2, 5, "PER"]]']}).to_csv(
        tmp_path / "in.csv", index=False
    )
    found = read_tagged(tmp_path / "in.csv")
    assert [found.texts[0][start:end] for start, end, _ in found.spans[0]] == ["Ada"]


@pytest.mark.parametrize(
    "tool, unfinished",
    [("prodigy", {"answer": "reject"}), ("prodigy", {"answer": "ignore"}), ("label studio", {"annotations": []})],
)
def test_what_nobody_accepted_is_left_out_and_counted(file, caplog, tool, unfinished):
    first, second = map(EXPORTS[tool], TEXTS, SPANS)
    assert read_tagged(file(json.dumps([first, second | unfinished]))).texts == TEXTS[:1]
    assert "1 texts are rejected, skipped or not annotated" in caplog.text


def test_annotators_who_disagree_are_refused(file):
    task = EXPORTS["label studio"](TEXTS[0], SPANS[0])
    task["annotations"][0]["was_cancelled"] = False
    with pytest.raises(kb.InputError, match="2 annotations disagree"):
        read_tagged(file(json.dumps([task])))


@pytest.mark.parametrize(
    "spans, message",
    [
        ([[0, 8, "PER"], [4, 8, "ORG"]], "overlap"),
        ([[4, 99, "PER"]], "outside the text's 8 characters"),
        ([[4, 2, "PER"]], "is empty"),
        ([[-1, 2, "PER"]], "needs a start, an end and one label"),
        ([{"start": 0, "end": 3, "labels": ["PER", "ORG"]}], "needs a start, an end and one label"),
        ([{"start": 0, "end": 3, "label": "PER", "text": "King"}], "'King' is not at its offsets"),
        ("positive", "expected a list of spans"),
    ],
)
def test_faulty_spans_are_refused_by_line(file, spans, message):
    with pytest.raises(kb.InputError, match=f"line 2: .*{message}"):
        read_tagged(file('{"text": "a", "label": []}\n' + json.dumps({"text": "Ada King", "label": spans})))


def test_a_span_inside_a_word_takes_the_word_and_is_reported(caplog):
    text, bounds = "Ada King's Levis", [(0, 3), (4, 8), (8, 10), (11, 16)]
    spans = parse_spans(text, [(0, 8, "PER"), (10, 15, "ORG")], "here")
    assert tags_from_spans([text], [bounds], SpanRows([spans], "x.jsonl", ["line 4"])) == [
        ["B-PER", "I-PER", "O", "B-ORG"]
    ]
    assert "x.jsonl: 1 of 2 spans do not fall on the edges of words" in caplog.text
    assert "'Levi' (ORG, 11 to 15) in line 4" in caplog.text


@pytest.mark.parametrize(
    "lines",
    [
        ["Ada lives in London ."],
        ["Ada lives here.", "", "Bob lives over there."],
        ["I love NY"],
        ["Nike running shoes", "Adidas tennis shoes"],
        ["Ada lives in London UK", "Bob lives in Paris FR"],
        ["Hello", "Ada left for Paris", "#hello there"],
        ["他住在青石河边的小镇。", "今天天气非常好。"],
    ],
)
def test_raw_text_is_predicted_whole(file, lines):
    assert list(open_untagged(file("\n".join(lines))).parts()) == [lines]


@pytest.mark.parametrize(
    "content", ["Ada\nleft\n", "Ada B-PER\nleft O\n", "Ada NNP\nleft VBD\n", "1\tAda\n2\tleft\n", "Ada\t_\nleft\t_\n"]
)
def test_words_are_predicted_as_they_are_split(file, content):
    assert next(open_untagged(file(content)).parts()).sentences == [["Ada", "left"]]


@pytest.mark.parametrize("content", ["Ada noun\nleft verb\n", "Ada lives here.\n\nBob lives there.\n"])
def test_lines_that_may_be_words_or_texts_are_refused(file, content):
    with pytest.raises(kb.InputError, match="--input_format=conll or text"):
        open_untagged(file(content))


def test_the_format_can_be_named(file):
    assert list(open_untagged(file("Ada\nBob\n"), input_format="text").parts()) == [["Ada", "Bob"]]
    assert next(open_untagged(file("Ada noun\nleft verb\n"), input_format="conll").parts()).sentences == [
        ["Ada", "left"]
    ]


def test_raw_text_cannot_be_trained_on(file):
    with pytest.raises(kb.InputError, match="Text with no tags"):
        read_tagged(file("Ada left.\nBob lives here.\nIt was a fine day.\n"))


def test_a_first_word_that_is_a_usual_column_name_is_a_word(file):
    assert read_tagged(file("Question\tO\nAda\tB-PER\n", "dev.tsv")).sentences == [["Question", "Ada"]]


def test_a_text_that_comes_again_with_other_spans_is_reported(file, caplog):
    read_tagged(file("\n".join(json.dumps({"text": "Ada", "label": [[0, 3, label]]}) for label in ("PER", "LOC"))))
    assert "1 texts come again with other spans, first on line 2" in caplog.text

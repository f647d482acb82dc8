"""Published data sets work as published, with the small flaws that they are known for."""

import json

import pandas as pd
import pytest

import keras_bert as kb
from keras_bert.datafiles import squad
from keras_bert.datafiles.corpus import Corpus
from keras_bert.datafiles.search_files import read_search_file
from keras_bert.datafiles.tagger_files import read_tagged
from tests import support

CLAIMS = {"a": "the cat sat on the mat", "b": "the cat sat on the mat mat", "c": "who is bob", "d": "who is bob bob"}
WIKITEXT = [
    "",
    " = Cats = \n",
    "",
    " A cat sat . It ran . \n",
    "",
    " = = Life = = \n",
    "",
    " It flew . \n",
    " = Dogs = \n",
    " A dog . \n",
]


def beir(file, judged):
    file("corpus.jsonl", [{"_id": key, "text": text} for key, text in CLAIMS.items()])
    file("queries.jsonl", [{"_id": key, "text": CLAIMS[key]} for key in "ac"])
    return file("qrels/test.tsv", "query-id\tcorpus-id\tscore\n" + "".join(f"{q}\t{p}\t1\n" for q, p in judged))


def scores(data, path):
    flags = {"init_checkpoint": data / "model", "output_dir": path.parent / "out", "do_eval": True, "eval_file": path}
    support.command("run_embedder", **flags)
    return support.results_in(flags["output_dir"])


def test_a_query_does_not_find_itself(data, file):
    assert scores(data, beir(file, ["ab", "cd"]))["eval_ndcg_at_10"] == 1
    both_ways = [{"query": CLAIMS[q], "positive": CLAIMS[p]} for q, p in ["ab", "ba", "cd", "dc"]]
    assert scores(data, file("pairs.jsonl", both_ways))["eval_ndcg_at_10"] == 1


def test_a_judged_passage_that_is_missing_is_a_miss(data, file, capsys):
    path = beir(file, ["ab", "cx"])
    assert scores(data, path)["eval_recall_at_100"] == 0.5
    assert "lacks 1 of the judged passages" in capsys.readouterr().err
    assert read_search_file(path).examples == ([CLAIMS["a"]], [CLAIMS["b"]])
    with pytest.raises(kb.InputError, match="lacks 2"):
        read_search_file(beir(file, ["ax", "cy"]))


def test_an_answer_that_is_a_little_off_is_moved(caplog):
    questions = [squad.Question(str(start), "?", "a cat, a cat sat", ((" cat", start),)) for start in (2, 7, 6)]
    assert [span for _, span in squad.training_spans(questions, "file")] == [(2, 5), (9, 12), (9, 12)]
    assert "3 answers are a little off" in caplog.text


def test_spans_with_a_name_and_a_type(file):
    rows = [{"text": "Ada left.", "entities": [{"name": "Ada", "span": [0, 3], "type": "PER"}]}]
    assert read_tagged(file("spans.json", json.dumps(rows))).spans == [[(0, 3, "PER")]]


@pytest.mark.parametrize("name", ["wiki.train.raw", "train.jsonl", "train.parquet"])
def test_wikitext_has_articles(name, file, tmp_path):
    if name.endswith("parquet"):
        pd.DataFrame({"text": WIKITEXT}).to_parquet(tmp_path / name)
    else:
        file(
            name,
            "".join(line or " \n" for line in WIKITEXT) if "raw" in name else [{"text": line} for line in WIKITEXT],
        )
    corpus = Corpus(tmp_path / name)
    assert list(corpus.read(corpus.parts()[0])) == [None, "A cat sat . It ran .", "It flew .", None, "A dog .", None]


@pytest.mark.parametrize("name", ["short.txt", "short.csv"])
@pytest.mark.parametrize("command", ["create_pretraining_data", "quickstart"])
@pytest.mark.quick("create_pretraining_data")
def test_short_texts_are_a_document_each(command, name, file, data, tmp_path):
    texts = support.reviews(40)[0]
    flags = {
        "input_file": file(name, "\n".join(["text"] * name.endswith("csv") + texts)),
        "init_checkpoint": data / "model",
    }
    if command == "quickstart":
        support.command(command, **flags, output_dir=tmp_path, num_train_steps=2)
    else:
        support.command(
            command,
            **flags,
            output_file=tmp_path / "shards/train",
            held_out_file=tmp_path / "shards/dev",
            num_workers=1,
        )
    [manifest] = (json.loads(path.read_text()) for path in (tmp_path / "shards").glob("train*.manifest.json"))
    assert manifest["summary"]["counts"]["documents"] == 40 and not manifest["flags"]["next_sentence"]

"""What the commands write, and how they fail."""

import json
import os

import numpy as np
import pytest

import keras_bert as kb
from keras_bert.cli.main import COMMANDS
from tests import support
from tests.support import read_conll

PACE = {"learning_rate": 0.01, "num_train_epochs": 30, "train_batch_size": 16, "bias_correction": True}
LEARN = {"do_train": True, **PACE}


@pytest.fixture(scope="module")
def start(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("start")
    kb.BertEncoder(support.config(num_hidden_layers=1, initializer_range=0.05), tokenizer).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def reviews(start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviews")
    rows = [f"{text};{label}\n" for text, label in zip(*support.reviews(), strict=True)]
    (folder / "train.csv").write_text("Review;Sentiment\n" + "".join(rows))
    support.command(
        "run_classifier", init_checkpoint=start, output_dir=folder / "model", train_file=folder / "train.csv", **LEARN
    )
    return folder


@pytest.mark.slow
def test_a_trained_folder_predicts_in_a_new_process_in_input_order(start, reviews, tmp_path):
    known, expected = (column[:4] for column in support.reviews())
    texts = [*known[:2], "a dog " * 99, *known[2:]]
    (tmp_path / "new.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    arguments = support.flags(
        init_checkpoint=start,
        output_dir=reviews / "model",
        predict_file=tmp_path / "new.jsonl",
        eval_file=reviews / "train.csv",
    )
    log = support.finish(
        support.launch(
            support.ROOT / "tools/run_classifier.py",
            *arguments,
            "--do_predict",
            "--do_eval=True",
            "--nouse_tpu",
            "--num_tpu_cores=8",
            env={"PYTHONPATH": "", "TF_CPP_MIN_LOG_LEVEL": "3"},
            cwd=tmp_path,
        )
    )
    assert (
        "Using the trained model" in log
        and "1 of 5 examples are truncated" in log
        and "--num_tpu_cores is ignored" in log
    )
    assert "oneDNN" not in log and "WARNING" not in log
    assert support.results_in(reviews / "model")["eval_accuracy"] == 1
    logits = kb.BertClassifier.from_pretrained(reviews / "model").predict(texts, verbose=0)
    np.testing.assert_allclose(
        np.loadtxt(reviews / "model/test_results.tsv"), np.exp(logits) / np.exp(logits).sum(1, keepdims=True), atol=1e-5
    )
    labels = [json.loads(line)["label"] for line in (reviews / "model/test_labels.jsonl").read_text().splitlines()]
    assert labels[:2] + labels[3:] == expected and len(set(expected)) == 2


@pytest.mark.slow
def test_a_seed_repeats_a_run_and_frozen_layers_stay(start, reviews, tmp_path):
    settings = {
        "init_checkpoint": start,
        "train_file": reviews / "train.csv",
        "do_train": True,
        "num_train_epochs": 1,
        "freeze_layers": -1,
    }
    runs, own = [], tmp_path / "b/checkpoints/mine.txt"
    own.parent.mkdir(parents=True)
    own.write_text("A user's.")
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        support.command("run_classifier", output_dir=tmp_path / name, random_seed=seed, **settings)
        runs.append(support.weights_of(kb.BertClassifier.from_pretrained(tmp_path / name)))
    assert list(tmp_path.glob("*/checkpoints/**/*")) == [own] and not (tmp_path / "a/checkpoints").exists()
    support.assert_same(runs[0], runs[1])
    assert (
        not np.allclose(runs[0].pop("classifier.weight"), runs[2]["classifier.weight"])
        and runs[0].pop("classifier.bias").any()
    )
    support.assert_same(runs[0], support.weights_of(kb.BertEncoder.from_pretrained(start)))


@pytest.mark.slow
def test_a_student_learns_from_unlabelled_text_alone_and_belongs_to_its_teacher(start, reviews, tmp_path, refused):
    (tmp_path / "more.txt").write_text("\n".join(support.reviews()[0]))
    files = {
        "unlabelled_file": tmp_path / "more.txt",
        "eval_file": reviews / "train.csv",
        "output_dir": tmp_path / "student",
    }
    support.command(
        "distill",
        teacher=reviews / "model",
        init_checkpoint=start,
        **files,
        **PACE,
    )
    results = support.results_in(tmp_path / "student")
    assert results["student_accuracy"] == 1 and results["student_examples_per_second"] > 0
    assert kb.BertClassifier.from_pretrained(tmp_path / "student").label_names == ("bad", "good")

    teacher = kb.BertClassifier.from_pretrained(reviews / "model")
    teacher.head.bias.assign_add([0.0, 1.0])
    teacher.save_pretrained(tmp_path / "other")
    message = refused("distill", teacher=tmp_path / "other", temperature=3, init_checkpoint=start, **files, **PACE)
    assert "teacher was digest" in message and "temperature was 2.0 and is now 3.0" in message
    teacher.copy(text_pairs=True).save_pretrained(tmp_path / "pairs")
    assert "teacher reads pairs" in refused("distill", teacher=tmp_path / "pairs", init_checkpoint=start, **files)


@pytest.mark.slow
def test_a_tagger_with_document_context_and_its_student(start, tmp_path):
    (tmp_path / "train").write_text(
        "-DOCSTART- O\n\nAda I-PER\nplaying O\n\nin O\nParis I-LOC\n\n-DOCSTART- O\n\nBob I-PER\n\n" * 16
    )
    files = dict.fromkeys(("train_file", "eval_file"), tmp_path / "train")
    stages = {"do_eval": True, "do_predict": True, "predict_file": tmp_path / "train", "document_context": True}
    support.command("run_tagger", init_checkpoint=start, output_dir=tmp_path / "ner", **files, **stages, **LEARN)
    assert (
        support.results_in(tmp_path / "ner")["eval_f1"]
        == support.results_in(tmp_path / "ner")["eval_document_context"]
        == 1
    )
    given, predicted = read_conll(tmp_path / "train"), read_conll(tmp_path / "ner/predictions.conll")
    assert (predicted.sentences, predicted.tags, predicted.documents) == (given.sentences, given.tags, given.documents)
    assert given.join_documents(given.sentences)[:2] == [["Ada", "playing", "in", "Paris"], ["Bob"]]
    (tmp_path / "more.txt").write_text("Ada playing\nin Paris\n")
    lesson = {"teacher": tmp_path / "ner", "student_layers": 0, "label_weight": 0.75, **PACE}
    lesson["unlabelled_file"] = tmp_path / "more.txt"
    support.command("distill", output_dir=tmp_path / "student", **files, **lesson)
    assert support.results_in(tmp_path / "student")["student_f1"] == 1


def test_squad_2(start, tmp_path, refused):
    def paragraph(index):
        entry = (
            {"answers": [{"text": "Páris", "answer_start": 8}]} if index % 2 else {"answers": [], "is_impossible": True}
        )
        return {
            "context": " Ada in Páris." if index % 2 else " Ada in a tree.",
            "qas": [{"id": index, "question": "Where?", **entry}],
        }

    (tmp_path / "v2.json").write_text(json.dumps({"data": [{"paragraphs": list(map(paragraph, range(32)))}]}))
    settings = {"init_checkpoint": start, "output_dir": tmp_path / "qa", "do_predict": True, **LEARN}
    settings |= dict.fromkeys(("train_file", "predict_file"), tmp_path / "v2.json")
    assert "--version_2_with_negative" in refused("run_squad", **settings)
    support.command("run_squad", version_2_with_negative=True, **settings)
    answers, best, odds = (
        json.loads((tmp_path / f"qa/{name}.json").read_text())
        for name in ("predictions", "nbest_predictions", "null_odds")
    )
    assert list(answers.items())[:2] == [("0", ""), ("1", "Páris")] and odds["0"] > 0 > odds["1"]
    assert best["1"][0]["text"] == "Páris" and sum(each["probability"] for each in best["1"]) == pytest.approx(
        1, abs=1e-5
    )
    assert (
        support.results_in(tmp_path / "qa")["eval_exact_match"]
        == support.results_in(tmp_path / "qa")["eval_best_f1"]
        == 1
    )


@pytest.mark.slow
def test_features_in_each_form(tokenizer, tmp_path, refused):
    encoder = kb.BertEncoder(support.config(), tokenizer)
    encoder.save_pretrained(tmp_path / "model")
    (tmp_path / "in.txt").write_text("The cats ||| a dog\n\nbird\n")
    settings = {
        "init_checkpoint": tmp_path / "model",
        "input_file": tmp_path / "in.txt",
        "layers": "-1,0",
        "batch_size": 2,
    }
    for name, pooling in {
        "out.jsonl": "none",
        "out.npz": "none",
        "out.npy": "mean",
        "cls.npy": "cls",
        "max.npy": "max",
    }.items():
        support.command("extract_features", output_file=tmp_path / name, pooling=pooling, **settings)
    states = encoder(kb.BertPreprocessor(tokenizer, 8)((["The cats"], ["a dog"])), output_hidden_states=True)[
        "encoder_outputs"
    ]
    expected = np.stack([states[-1][0], states[0][0]], 1)
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [line["linex_index"] for line in lines] == [0, 1, 2]
    assert " ".join(each["token"] for each in lines[0]["features"]) == "[CLS] the cat ##s [SEP] a dog [SEP]"
    np.testing.assert_allclose(
        [[layer["values"] for layer in each["layers"]] for each in lines[0]["features"]], expected, atol=1e-5
    )
    arrays = np.load(tmp_path / "out.npz")
    assert arrays["row_splits"].tolist() == [0, 8, 10, 13] and len(arrays["token_ids"]) == 13
    np.testing.assert_allclose(arrays["features"][:8], expected, atol=1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy")[0], expected.mean(0), atol=1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "cls.npy")[0], expected[0], atol=1e-5)
    each_line = np.split(arrays["features"], arrays["row_splits"][1:-1])  # The second is padded in its batch.
    np.testing.assert_allclose(np.load(tmp_path / "max.npy"), [rows.max(0) for rows in each_line], atol=1e-5)
    assert "--overwrite" in refused("extract_features", output_file=tmp_path / "out.npz", **settings)

    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.write((tmp_path / "in.txt").read_text())
    with open(reading):
        settings["input_file"] = f"/dev/fd/{reading}"
        assert "is a pipe" in refused("build_vocab", input_file=settings["input_file"], output_file=tmp_path / "vocab")
        support.command("extract_features", output_file=tmp_path / "piped.npy", pooling="mean", **settings)
    np.testing.assert_array_equal(np.load(tmp_path / "piped.npy"), np.load(tmp_path / "out.npy"))


def test_a_probe_finds_what_the_vectors_hold(start, tmp_path):
    (tmp_path / "train").write_text("Ada N I-PER\nplaying V O\nParis N I-LOC\n\nBob N I-PER\n\n" * 9)
    support.command(
        "probe_layers",
        init_checkpoint=start,
        output_dir=tmp_path,
        tag_columns="1,2",
        **dict.fromkeys(("train_file", "eval_file"), tmp_path / "train"),
    )
    assert json.loads((tmp_path / "probe.json").read_text()) == {"column 1 (accuracy)": [1], "column 2 (f1)": [1]}
    assert (tmp_path / "probe.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_quickstart_lowers_the_held_out_loss(tmp_path, capsys):
    config = tmp_path / "bert_config.json"
    config.write_text(json.dumps(support.config(vocab_size=400, hidden_size=128, num_hidden_layers=1).to_dict()))
    sizes = {"num_train_steps": 20, "vocab_size": 400, "max_seq_length": 24}
    support.command("quickstart", output_dir=tmp_path / "out", bert_config_file=config, **sizes)
    output = capsys.readouterr().out
    before, after = (float(output.split(f" {word}")[0].split()[-1]) for word in ("before", "after"))
    assert after < before - 0.2 and output.count("->") == output.count("(true: ") > 4
    assert "Always guessing the commonest token gets" in output


@pytest.mark.parametrize(
    "settings, message",
    [
        ({}, "nothing to do"),
        ({"do_train": True}, "--do_train needs --train_file"),
        ({"do_trian": True}, "do_trian"),
        ({"do_train": True, "train_file": "missing.csv"}, "missing.csv does not exist"),
        ({"do_train": True, "train_file": "train.csv", "text_column": "body"}, "no column 'body'"),
        ({"do_train": True, "train_file": "train.csv", "max_seq_length": 100}, "max_seq_length is 100"),
        ({"do_train": True, "train_file": "train.csv", "init_checkpoint": "./nowhere"}, "./nowhere does not exist"),
        ({"do_eval": True, "eval_file": "train.csv"}, "Pass --do_train"),
        ({"do_train": True, "task_name": "imdb"}, "no task 'imdb'"),
    ],
)
def test_mistakes_end_in_a_short_message(start, reviews, tmp_path, refused, monkeypatch, settings, message):
    monkeypatch.chdir(reviews)
    assert message in refused(
        "run_classifier", **{"init_checkpoint": start, "output_dir": tmp_path / "out", **settings}
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_and_a_launcher(name, capsys):
    flag = "--rest_api_port" if name == "serve" else "--[no]do_lower_case"
    assert support.main([name, "--help"]) == 0 and flag in capsys.readouterr().out
    assert (
        f'main("{name}")'
        in (support.ROOT / ("export" if name.startswith("export") else "tools") / f"{name}.py").read_text()
    )

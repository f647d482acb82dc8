"""The commands with BERT's relatives and with added tokens."""

import json

import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.corpus import manifest
from keras_bert.corpus.stages import RecordOptions
from keras_bert.datafiles.corpus import Corpus
from keras_bert.workflows.data_prep import create_pretraining_data
from tests import relatives, support
from tests.sources.test_hub import OLD, hub  # noqa: F401

OPTIONS = RecordOptions(max_seq_length=24, max_predictions_per_seq=4, dupe_factor=1)


def test_shards_keep_robertas_special_tokens_and_added_tokens(tmp_path):
    tokenizer = relatives.tokenizer("bpe").with_tokens(["C++"])
    documents = [[f"{line} C++" for line in document] for document in support.documents()]
    (tmp_path / "corpus.txt").write_text(support.corpus_text(documents))
    stem = str(tmp_path / "train")
    create_pretraining_data(Corpus(tmp_path / "corpus.txt"), stem, tokenizer.vocabulary, OPTIONS)
    assert manifest.read_vocabulary(stem, manifest.read_manifest(stem)) == tokenizer.vocabulary
    batch = next(kb.pretraining_dataset(stem, 64, training=False).as_numpy_iterator())
    ids, real = batch["input_ids"], batch["input_mask"] > 0
    assert set(ids[:, 0]) == {0}
    assert set(np.sum(ids == 2, 1)) == {3}
    assert set(ids[~real]) == {1}
    assert not batch["segment_ids"].any()
    assert tokenizer.vocab_size - 1 in ids
    assert batch["masked_lm_ids"][batch["masked_lm_weights"] > 0].min() > 4


@pytest.mark.slow
def test_a_run_records_the_commit_that_its_revision_named(hub, tmp_path, tokenizer, refused):  # noqa: F811
    kb.BertEncoder(support.config(num_hidden_layers=1), tokenizer).save_pretrained(tmp_path / "source")
    hub.commits[OLD] = {path.name: path.read_bytes() for path in (tmp_path / "source").iterdir() if path.is_file()}
    (tmp_path / "train.csv").write_text("text,label\na good film,good\na bad film,bad\n")
    flags = {"init_checkpoint": "some/model", "train_file": tmp_path / "train.csv", "output_dir": tmp_path / "out"}
    flags |= {"do_train": True, "num_train_epochs": 1, "train_batch_size": 2}
    support.command("run_classifier", revision="v1", **flags)
    assert json.loads((tmp_path / "out/run.json").read_text())["commit"] == OLD
    support.command("run_classifier", revision="v1", **flags)
    assert "revision was v1" in refused("run_classifier", revision="v2", **flags)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["distilbert", "roberta", "xlm-roberta", "electra"])
def test_pretraining_goes_on_from_a_relative(tmp_path, family):
    tokenizer = relatives.tokenizer(relatives.FAMILIES[family])
    kb.BertPretrainer(relatives.config(family), tokenizer).with_tokens(["C++"]).save_pretrained(tmp_path / "start")
    (tmp_path / "corpus.txt").write_text(support.corpus_text(support.documents()))
    source, shards = {"init_checkpoint": tmp_path / "start"}, tmp_path / "train"
    text = {"input_file": tmp_path / "corpus.txt", "max_seq_length": 24, "num_workers": 1}
    support.command("create_pretraining_data", output_file=shards, **text, **source)
    support.command("run_pretraining", input_file=shards, output_dir=tmp_path / "before", do_eval=True, **source)
    steps = {"do_train": True, "num_train_steps": 60, "num_warmup_steps": 5, "learning_rate": 1e-2}
    support.command(
        "run_pretraining", input_file=shards, output_dir=tmp_path / "after", do_eval=True, **steps, **source
    )
    before, after = (support.results_in(tmp_path / name)["masked_lm_loss"] for name in ("before", "after"))
    assert after < before - 0.5
    assert kb.BertPretrainer.from_pretrained(tmp_path / "after").config.family == family


@pytest.mark.slow
@pytest.mark.parametrize("family", ["distilbert", "roberta", "xlm-roberta", "electra"])
def test_every_task_learns_with_a_relative(family):
    texts, labels = support.reviews()
    config, tokenizer = relatives.config(family), relatives.tokenizer(relatives.FAMILIES[family])
    words = [text.split() for text in texts]
    jobs = {
        kb.BertClassifier(config, 2, tokenizer=tokenizer): (texts, labels),
        kb.BertTagger(config, label_names=["O", "B-X"], tokenizer=tokenizer): (
            words,
            [["B-X" if word == "film" else "O" for word in row] for row in words],
        ),
        kb.BertQuestionAnswerer(config, tokenizer=tokenizer): (
            (["who"] * len(texts), texts),
            [(len(text) - 4, len(text)) for text in texts],
        ),
        kb.BertMultipleChoice(config, tokenizer=tokenizer): ((texts, [["cat", "dog"]] * len(texts)), [1] * len(texts)),
    }
    for model, (x, y) in jobs.items():
        model.compile(kb.create_optimizer(1e-2, bias_correction=True))
        losses = model.fit(x, y, batch_size=16, epochs=25, verbose=0).history["loss"]
        assert losses[-1] < losses[0] / 2, type(model).__name__
    answerer = list(jobs)[2]
    assert [each["answer"] for each in answerer.answer(["who"] * 4, texts[:4])] == ["film"] * 4


@pytest.mark.slow
def test_distilroberta_learns_to_tag_and_its_export_finds_the_entities(tmp_path):
    for name, source, count in (("train", "eng.train", 1200), ("dev", "eng.testa", 400)):
        sentences = support.shared(f"data/conll2003/{source}").read_text().split("\n\n")
        (tmp_path / f"{name}.conll").write_text("\n\n".join(sentences[:count]) + "\n")
    files = {
        "train_file": tmp_path / "train.conll",
        "eval_file": tmp_path / "dev.conll",
        "output_dir": tmp_path / "out",
    }
    recipe = {"num_train_epochs": 1, "train_batch_size": 16, "learning_rate": 1e-4, "bias_correction": True}
    recipe["freeze_layers"] = 2
    support.command(
        "run_tagger", init_checkpoint=support.hub(relatives.ROBERTA), do_train=True, do_eval=True, **files, **recipe
    )
    assert support.results_in(tmp_path / "out")["eval_f1"] > 0.6  # After only 70 steps.

    support.command("export_saved_model", init_checkpoint=tmp_path / "out", export_dir=tmp_path / "serving")
    text = "😀 On Monday,  Angela Müller flew from Zürich to New York."
    exported = tf.saved_model.load(tmp_path / "serving/1")
    served = exported.signatures["serving_default"](text=tf.constant([text]))
    spans = zip(served["entity_starts"][0].numpy(), served["entity_ends"][0].numpy(), strict=True)
    assert [text[start:end] for start, end in spans][:2] == ["Angela Müller", "Zürich"]

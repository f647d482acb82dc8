"""What training does when only a model and examples are given."""

import json
import math
import random
import re
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special, stats

import keras_bert as kb
from keras_bert.feeding.in_memory import Data
from keras_bert.scoring.calibration import calibration_error
from keras_bert.training import probe, recipe
from keras_bert.training.labelling import one_hot
from keras_bert.training.training_data import TrainingData
from tests import support

NOUNS = ["cat", "dog", "bird", "fish"]


@pytest.fixture(scope="module")
def start(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("start")
    config = support.config(num_hidden_layers=1, hidden_size=32, max_position_embeddings=160)
    kb.BertEncoder(config, tokenizer).save_pretrained(folder)
    return folder


def nouns(count=48):
    """Even a random encoder tells these classes apart."""
    labels = [NOUNS[index % 4] for index in range(count)]
    return [f"{label} {label} {label} {support.WORDS[index % 7 + 6]}" for index, label in enumerate(labels)], labels


def table(path, **columns):
    pd.DataFrame(columns).to_json(path, orient="records", lines=True)
    return path


def identity(folder):
    return json.loads((folder / "run.json").read_text())["identity"]


def started(model, rows):
    model.compile()
    return model.start_head(recipe.Plan("auto"), TrainingData(model.feeder(), rows)).head_start


def test_the_rate_follows_the_size_and_what_is_trained():
    def rate(size, lora=False, frozen=False, head_start=None):
        encoder = mock.Mock(lora_rank=8 * lora, trainable_weights=[] if frozen else [1])
        model = mock.Mock(config=kb.BertConfig.preset(size), encoder=encoder)
        return recipe.learning_rate(model, recipe.Plan("auto", head_start=head_start))

    assert [rate("tiny"), rate("base"), rate("large")] == [2.9e-4, 2e-5, 1.1e-5]
    assert [rate("base", lora=True), rate("tiny", lora=True), rate("base", frozen=True)] == [4e-4, 3e-3, 3e-3]
    assert rate("base", frozen=True, head_start=recipe.PROBE) == 2e-5


def test_little_data_gets_more_epochs_and_a_tagger_more_still():
    def epochs(cls):
        return [
            recipe._with_length(cls, recipe.Plan("auto"), steps).num_train_epochs for steps in (1, 25, 99, 100, 5000)
        ]

    assert epochs(kb.BertClassifier) == [20, 12, 4, 3, 3] and epochs(kb.BertTagger) == [20, 20, 7, 6, 3]


def test_a_rate_of_ones_own_leaves_the_rest_of_the_plan(start, caplog):
    model = kb.BertClassifier.from_pretrained(start, label_names=sorted(NOUNS))
    model.compile(learning_rate=1e-3, warmup_proportion=0.5)
    rates = []
    watcher = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: rates.append(float(model.optimizer.learning_rate)))
    with caplog.at_level("INFO"):
        history = model.fit(*nouns(), verbose=0, callbacks=[watcher]).history
    assert "a head that starts as a linear probe, learning rate 0.001, 40 updates" in caplog.text
    assert history["accuracy"][0] > 0.6 and model.optimizer.iterations.numpy() == 40
    assert rates[4] == pytest.approx(0.5e-3) and rates[-1] == 0 and "undertrained" not in caplog.text
    with pytest.raises(kb.InputError, match="learning_rate cannot reach an optimizer of your own"):
        model.compile("sgd", learning_rate=1e-3)


def test_a_probe_has_the_pooler_estimate_the_mean_state(start):
    rng = random.Random(0)
    labels = nouns(400)[1]
    texts = [" ".join([label] * 3 + rng.choices(support.WORDS[6:], k=3)) for label in labels]
    keras.utils.set_random_seed(0)
    model = kb.BertClassifier.from_pretrained(start, label_names=NOUNS)
    rows = model.feeder().rows(Data(texts, labels))
    assert started(model, rows) == recipe.PROBE
    inputs = model.read((tf.constant(texts),))
    encoded, mask = model.encoder(inputs), inputs["input_mask"].numpy()[..., None]
    states = encoded["sequence_output"].numpy()
    mean = (states * mask).sum(1) / mask.sum(1)

    def likeness(vectors):
        return np.mean(stats.pearsonr(vectors, mean).statistic)

    assert likeness(encoded["pooled_output"]) > max(likeness(states[:, 0]) + 0.2, 0.5)


def test_features_that_know_nothing_give_no_sure_probe():
    rng, labels = np.random.default_rng(0), np.arange(120) % 3
    noise = rng.normal(size=[120, 16])
    assert probe.held_out_loss(noise, one_hot(labels, 3)) > 1
    assert probe.held_out_loss(noise + 4 * np.eye(16)[labels], one_hot(labels, 3)) < 0.5


@pytest.mark.parametrize("classes", [2, 4])
def test_a_frozen_encoder_gets_a_probe_and_stays_as_it_is(start, classes):
    texts, labels = zip(*(row for row in zip(*nouns(), strict=True) if row[1] in NOUNS[:classes]), strict=True)
    model = kb.BertClassifier.from_pretrained(start, label_names=[*NOUNS[:classes], "absent"])
    model.encoder.freeze(-1)
    before = support.weights_of(model.encoder)
    assert started(model, model.feeder().rows(Data(list(texts), list(labels)))) == recipe.PROBE
    assert model.classify(list(texts)) == list(labels)
    support.assert_same(support.weights_of(model.encoder), before)


def test_a_probe_on_a_saturated_frozen_pooler_bears_dropout(start):
    texts, labels = nouns()
    keras.utils.set_random_seed(0)
    model = kb.BertClassifier.from_pretrained(start, label_names=NOUNS)
    kernel, bias = model.encoder.pooler.get_weights()
    model.encoder.pooler.set_weights([kernel, bias + 4 * (np.arange(len(bias)) % 2)])  # As in Google's models.
    model.encoder.freeze(-1)
    model.compile()
    assert max(model.fit(texts, labels, verbose=0).history["loss"]) < 10
    assert model.evaluate(texts, labels, verbose=0, return_dict=True)["accuracy"] > 0.9


def test_an_undertrained_model_with_a_frozen_encoder_is_told_to_free_it(start, caplog):
    model = kb.BertClassifier.from_pretrained(start, num_labels=2)
    model.encoder.freeze(-1)
    model.compile()
    model.fit(["cat", "cat"], [0, 1], epochs=1, verbose=0)
    assert "undertrained" in caplog.text and "Freeze fewer layers" in caplog.text


def test_a_run_keeps_the_number_of_updates_that_it_began_with(start, tmp_path, monkeypatch):
    flags = {"train_file": table(tmp_path / "t.jsonl", text=["a", "b"], label=[0, 1]), "do_train": True}
    for least in (4, 8):
        monkeypatch.setattr(kb.BertClassifier, "LEAST_UPDATES", least)
        support.command("run_classifier", init_checkpoint=start, output_dir=tmp_path / "out", **flags)
        assert identity(tmp_path / "out")["num_train_steps"] == 4


def test_what_the_user_sets_is_obeyed(start, caplog):
    texts, labels = nouns()
    model = kb.BertClassifier.from_pretrained(start, label_names=NOUNS)
    model.compile(keras.optimizers.SGD(0.0))
    before = support.weights_of(model)
    model.fit(texts, labels, verbose=0)
    support.assert_same(support.weights_of(model), before)
    assert model.optimizer.iterations.numpy() == 2 and "undertrained" in caplog.text
    model.compile()
    model.fit(texts, labels, epochs=2, verbose=0)
    assert model.optimizer.iterations.numpy() == 4


def test_the_original_recipe_is_the_papers(start, tmp_path):
    model = kb.BertClassifier.from_pretrained(start, num_labels=2)
    assert model.max_seq_length == 160
    model.compile(recipe="original")
    assert (model.max_seq_length, model.optimizer.schedule.learning_rate) == (128, 5e-5)

    (tmp_path / "train.tsv").write_text("sentence\tlabel\n" + "a cat\t0\na dog\t1\n" * 24)
    flags = {"task_name": "SST-2", "data_dir": tmp_path, "do_train": True}
    support.command("run_classifier", init_checkpoint=start, output_dir=tmp_path / "out", **flags)
    names = "recipe", "learning_rate", "num_train_steps", "max_seq_length", "bias_correction"
    assert [identity(tmp_path / "out")[name] for name in names] == ["original", 5e-5, 4, 128, None]


def test_lora_has_the_same_default_rate_everywhere_and_stays_frozen(start, tmp_path):
    model = kb.BertClassifier.from_pretrained(start, num_labels=2)
    model.enable_lora(2)
    trained = len(model.trainable_weights)
    model.trainable = True
    model.compile()
    flags = {"train_file": table(tmp_path / "t.jsonl", text=["a", "b"], label=[0, 1]), "do_train": True, "lora_rank": 2}
    support.command("run_classifier", init_checkpoint=start, output_dir=tmp_path / "out", num_train_epochs=1, **flags)
    assert identity(tmp_path / "out")["learning_rate"] == model.optimizer.schedule.learning_rate == 3e-3
    assert len(model.trainable_weights) == trained


def test_a_word_after_token_128_is_learned_from_in_micro_batches(start, monkeypatch):
    monkeypatch.setattr(recipe, "_BASE_TOKENS", dict.fromkeys([False, True], 8))
    rng, labels = random.Random(0), [index % 2 for index in range(96)]
    texts = [" ".join(["a"] * rng.randint(130, 135) + [NOUNS[label]] * 8) for label in labels]
    model = kb.BertClassifier.from_pretrained(start, num_labels=2, **support.NO_DROPOUT)
    model.compile()
    model.fit(texts[:64], labels[:64], verbose=0)
    assert model.gradient_accumulation_steps == 2 and model.classify(texts[64:]) == list(map(str, labels[64:]))


@pytest.mark.quick("classify", "embed")
@pytest.mark.parametrize("method", ["fit", "evaluate", "predict", "classify", "embed"])
def test_texts_that_are_cut_are_counted_once(method, tokenizer, caplog):
    texts, config = ["a cat", "a " * 5, "a " * 7], support.config(num_hidden_layers=1)
    if method == "embed":
        model = kb.BertEmbedder(config, tokenizer=tokenizer, max_seq_length=10, prompts={"q": "who is "})
        arguments = {"prompt_name": "q"}
    else:
        model = kb.BertClassifier(config, 2, tokenizer=tokenizer, max_seq_length=8)
        model.compile(keras.optimizers.SGD())
        arguments = {"y": [0, 1, 0]} if method in ("fit", "evaluate") else {}
    for _ in range(2):
        getattr(model, method)(texts, **arguments)
    assert caplog.text.count("1 of 3 examples are truncated") == 1


def test_run_embedder_counts_what_prompts_and_the_corpus_lose(start, tmp_path, capsys):
    file = table(tmp_path / "t.jsonl", question=["a a a", "who"], answer=["a " * 9, "a"])
    flags = {"eval_file": file, "do_eval": True, "max_seq_length": 8, "query_prompt": "who is the cat "}
    support.command("run_embedder", init_checkpoint=start, output_dir=tmp_path / "out", **flags)
    said = capsys.readouterr().err
    assert "queries: 1 of 2 examples are truncated" in said and "passages: 1 of 2 examples are truncated" in said


def test_a_reranker_keeps_its_head_and_learns_from_0_and_1(start, tmp_path):
    pairs, labels = (["who sat"] * 4, ["a cat sat", "a dog", "bob sat", "fish"]), [1, 0, 1, 0]
    model = kb.BertClassifier.from_pretrained(start, num_labels=1, text_pairs=True, **support.NO_DROPOUT)
    model.head.kernel.assign(np.full(model.head.kernel.shape, 0.5))  # The bias stays 0, as in MS MARCO's rerankers.
    model.save_pretrained(tmp_path / "reranker")
    logits = model.predict(pairs, verbose=0)[:, 0]
    expected = np.mean(np.logaddexp(0, logits) - labels * logits)

    model = kb.BertClassifier.from_pretrained(tmp_path / "reranker")
    model.compile()
    assert model.fit(pairs, labels, epochs=1, verbose=0).history["loss"][0] == pytest.approx(expected, abs=1e-5)

    file = table(tmp_path / "t.jsonl", text_a=pairs[0], text_b=pairs[1], label=labels)
    flags = {"train_file": file, "eval_file": file, "do_train": True, "do_eval": True, "output_dir": tmp_path / "out"}
    support.command("run_classifier", init_checkpoint=tmp_path / "reranker", **flags)
    tuned = kb.BertClassifier.from_pretrained(tmp_path / "out")
    assert support.results_in(tmp_path / "out")["eval_auc"] == 1 and tuned.head.kernel.numpy().min() > 0.3
    assert {index for index, _ in tuned.rank("who sat", pairs[1], 2)} == {0, 2}


def test_what_can_learn_nothing_is_refused(start, tmp_path, refused):
    model = kb.BertEmbedder.from_pretrained(start)
    model.compile()
    with pytest.raises(kb.InputError, match="batch_size must be at least 2"):
        model.fit((["a", "b"], ["c", "d"]), batch_size=1)
    file = table(tmp_path / "t.jsonl", question=["a", "b"], answer=["c", "d"])
    flags = {"init_checkpoint": start, "output_dir": tmp_path / "out", "train_file": file, "do_train": True}
    assert "nothing can be learned" in refused("run_embedder", freeze_layers=-1, **flags)


def test_calibration_error_by_hand():
    is_right, confidence = np.array([True, False, True, True]), np.array([0.9, 0.9, 0.55, 0.55])
    assert calibration_error(is_right, confidence) == pytest.approx(0.5 * 0.4 + 0.5 * 0.45)


def test_calibrating_finds_the_temperature_that_labels_were_drawn_at(start, tmp_path):
    rng = random.Random(0)
    texts = [support.sentence(rng) for _ in range(3000)]
    model = kb.BertClassifier.from_pretrained(start, num_labels=3)
    model.head.set_weights([4 * weight for weight in model.head.get_weights()])
    logits = model.predict(texts, 512, verbose=0)
    labels = [rng.choices(range(3), row)[0] for row in special.softmax(logits / 3, 1)]
    temperature = model.calibrate(texts, labels)
    assert temperature == pytest.approx(3, rel=0.1)
    model.save_pretrained(tmp_path)
    reloaded = kb.BertClassifier.from_pretrained(tmp_path)
    np.testing.assert_allclose(reloaded.predict(texts[:8], verbose=0), logits[:8] / temperature, atol=1e-4)


def test_the_command_calibrates_on_rows_that_it_does_not_train_on(start, tmp_path, capsys, refused):
    texts, labels = nouns(120)
    file = table(tmp_path / "t.jsonl", text=texts, label=labels)
    flags = {"init_checkpoint": start, "output_dir": tmp_path / "out", "eval_file": file, "do_eval": True}
    assert "need --do_train" in refused("run_classifier", calibrate=True, **flags)
    support.command("run_classifier", calibrate=True, train_file=file, do_train=True, num_train_epochs=1, **flags)
    assert "Calibrated on 12 held-out rows" in capsys.readouterr().err
    assert identity(tmp_path / "out")["data"].startswith("108 training rows")
    assert support.results_in(tmp_path / "out")["eval_calibration_error"] < 0.15


@pytest.mark.slow
def test_adapting_takes_its_length_and_steps_from_the_corpus(start, tmp_path, capsys):
    (tmp_path / "corpus.txt").write_text(support.corpus_text(support.documents(60, 24)))
    support.command(
        "quickstart", init_checkpoint=start, input_file=tmp_path / "corpus.txt", output_dir=tmp_path / "out"
    )
    said, found = capsys.readouterr(), identity(tmp_path / "out/model")
    records = int(re.search(r"records +(\d+)", said.err)[1])  # They hold the text twice.
    assert found["max_seq_length"] == 128 and found["num_train_steps"] == math.ceil(records * 1.5 / 32)
    before, after = map(float, re.search(r"loss: (\S+) before, (\S+) after", said.out).groups())
    assert after < before and after == pytest.approx(
        support.results_in(tmp_path / "out/model")["masked_lm_loss"], abs=1e-3
    )

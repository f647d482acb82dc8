"""Labels never shift, scoring changes nothing, and what is stored is the model that the caller has."""

import json

import keras
import numpy as np
import pytest
import safetensors.numpy

import keras_bert as kb
from tests import support

QUICK = {"do_train": True, "num_train_epochs": 1, "train_batch_size": 2}


def classifier(**settings):
    return kb.BertClassifier(support.config(num_hidden_layers=1), tokenizer=support.tokenizer(), **settings)


def table(path, *labels):
    path.write_text("text,label\n" + "".join(f"the {support.WORDS[i]},{label}\n" for i, label in enumerate(labels)))
    return path


def test_quantizing_is_refused_before_it_changes_the_model():
    model, batch = classifier(num_labels=3), support.id_batch([5])
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in batch}
    own = keras.Model(inputs, keras.layers.Dense(2)(model.encoder(inputs)["pooled_output"]))
    before = model(batch)
    for each in (model, model.encoder, model.encoder.pooler):
        with pytest.raises(kb.InputError, match="cannot be quantized"):
            each.quantize("int8")
    with pytest.raises(kb.InputError, match="cannot be quantized"):
        own.quantize("int8")
    np.testing.assert_array_equal(model(batch), before)


def test_a_quantized_head_is_neither_saved_nor_exported(tmp_path):
    model = classifier(num_labels=3)
    model.head.quantize("int8")
    for store in (kb.BertClassifier.save_pretrained, kb.export_saved_model):
        with pytest.raises(kb.InputError, match="kernel_scale has no stored name"):
            store(model, tmp_path / "1")


def test_an_export_is_checked_against_the_callers_model_and_not_its_own_copy(tmp_path):
    model = classifier(num_labels=3)
    model.head.activation = keras.activations.exponential  # A copy knows nothing of this.
    with pytest.raises(kb.InputError, match="is not the model's"):
        kb.export_saved_model(model, tmp_path / "1", max_seq_length=16)
    assert not list(tmp_path.iterdir())


def test_labels_that_are_numbers_do_not_shift(data, tmp_path, refused):
    run = {"init_checkpoint": data / "model", "output_dir": tmp_path / "out"}
    support.command("run_classifier", train_file=table(tmp_path / "a.csv", 0, 1, 2), **run, **QUICK)
    message = refused("run_classifier", eval_file=table(tmp_path / "b.csv", 1, 2, 3), do_eval=True, **run)
    assert "b.csv has the label '3'" in message


@pytest.mark.parametrize("settings, names", [({"num_labels": 2}, None), ({"label_names": ["0", "1"]}, ("0", "1"))])
def test_no_names_and_names_that_are_numbers_are_stored_apart(settings, names, tmp_path):
    model = classifier(**settings)
    model.save_pretrained(tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    assert kb.BertClassifier.from_pretrained(tmp_path / "folder").labels.names == names
    assert keras.models.load_model(tmp_path / "model.keras").labels.names == names


def test_in_format_version_1_numbers_stood_for_no_names(tmp_path):
    model = classifier(label_names=["0", "1"])
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["keras_bert"]["format_version"] = 1
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert kb.BertClassifier.from_pretrained(tmp_path).labels.names is None
    old = {name: value for name, value in model.get_config().items() if name not in ("format_version", "num_labels")}
    assert kb.BertClassifier.from_config(old).labels.names is None


def test_scoring_changes_nothing():
    model = classifier(num_labels=2)
    before = model.settings()
    model.evaluate((["a cat", "a dog"], ["sat", "ran"]), [1, 0], verbose=0)
    assert model.settings() == before


def test_a_head_goes_on_training_on_labels_in_another_letter_case(tmp_path):
    model = classifier(label_names=["good", "bad"])
    model.save_pretrained(tmp_path / "first")
    run = {"init_checkpoint": tmp_path / "first", "output_dir": tmp_path / "next", "learning_rate": 0}
    support.command("run_classifier", train_file=table(tmp_path / "a.csv", "Bad", "Good"), **run, **QUICK)
    trained = kb.BertClassifier.from_pretrained(tmp_path / "next")
    assert trained.label_names == ("good", "bad")
    np.testing.assert_array_equal(trained.head.kernel, model.head.kernel)
    assert kb.BertClassifier.from_pretrained(tmp_path / "first", label_names=["Good", "Bad"]).load_report.new == ()


@pytest.mark.parametrize("flags, longest", [({}, 40), ({"max_answer_length": 5}, 5)])
def test_stored_settings_hold_unless_a_flag_is_given(tokenizer, tmp_path, flags, longest):
    model = kb.BertQuestionAnswerer(support.config(num_hidden_layers=1), tokenizer=tokenizer, max_answer_length=40)
    model.n_best_size = 1000
    model.save_pretrained(tmp_path / "model")
    context = " ".join([*support.WORDS, *"bcdefghijklmn"])
    paragraph = {"context": context, "qas": [{"id": "q", "question": "who"}]}
    (tmp_path / "q.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    files = {"init_checkpoint": tmp_path / "model", "predict_file": tmp_path / "q.json", "output_dir": tmp_path / "out"}
    support.command("run_squad", do_predict=True, **files, **flags)
    candidates = json.loads((tmp_path / "out/nbest_predictions.json").read_text())["q"]
    assert max(len(each["text"].split()) for each in candidates) == longest


def test_pre_training_on_a_folder_scores_its_held_out_shards(data, tmp_path):
    for path in [*data.glob("train*"), *data.glob("eval*")]:
        (tmp_path / "shards").mkdir(exist_ok=True)
        (tmp_path / "shards" / path.name).write_bytes(path.read_bytes())
    run = {"init_checkpoint": data / "model", "output_dir": tmp_path / "out", "input_file": tmp_path / "shards"}
    support.command("run_pretraining", do_train=True, do_eval=True, num_train_steps=1, max_eval_steps=0, **run)
    held_out = kb.pretraining_dataset(data / "eval", 8, training=False)
    expected = kb.BertPretrainer.from_pretrained(tmp_path / "out").evaluate(held_out, verbose=0)[0]
    assert support.results_in(tmp_path / "out")["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("id2label", [{"1": "bad", "2": "good"}, ["bad", "good"], {"0": "bad"}])
def test_an_id2label_that_does_not_number_the_outputs_is_refused(tmp_path, id2label):
    classifier(num_labels=2).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"id2label": id2label}))
    with pytest.raises(kb.InputError, match=r"id2label in config\.json"):
        kb.BertClassifier.from_pretrained(tmp_path)


def test_the_tied_decoder_is_no_unused_weight(data, tmp_path):
    kb.BertPretrainer.from_pretrained(data / "model").save_pretrained(tmp_path)
    tensors = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    tensors["cls.predictions.decoder.weight"] = tensors["bert.embeddings.word_embeddings.weight"].copy()
    tensors["cls.predictions.decoder.bias"] = tensors.pop("cls.predictions.bias")
    (tmp_path / "model.safetensors").unlink()
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    report = kb.BertPretrainer.from_pretrained(tmp_path).load_report
    assert report.new == report.unused == ()

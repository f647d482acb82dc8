"""Schedules, callbacks, adapters and finished results, as a Keras user meets them."""

import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import keras_bert as kb
from keras_bert.training import predictor
from tests import support

TEXTS, LABELS = support.reviews(20)


def build(cls=kb.BertClassifier, config=None, **settings):
    settings = settings or {"label_names": ["bad", "good"]}
    return cls(config or support.config(num_hidden_layers=1), tokenizer=support.tokenizer(), **settings)


def rates_of(model, *data, callbacks=(), **options):
    rates = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: rates.append(float(model.optimizer.learning_rate))
    )
    model.fit(*data, callbacks=[watch, *callbacks], verbose=0, **options)
    return rates


def papers_rates(peak, total):
    return [peak * (step / (total // 10) if step < total // 10 else 1 - step / total) for step in range(total)]


def test_the_default_schedule_takes_its_length_from_each_fit():
    model = build()
    model.compile(recipe="original")
    assert rates_of(model, TEXTS, LABELS, 2, 2) == pytest.approx(papers_rates(5e-5, 20), rel=1e-4)
    filtered = tf.data.Dataset.from_tensor_slices((TEXTS, LABELS)).filter(lambda *_: True).batch(2)
    rates = rates_of(model, filtered, None, None, 1)[
        :-1
    ]  # Keras begins one more step, to find that the data has ended.
    assert rates == pytest.approx(papers_rates(5e-5, 10), rel=1e-4)


def test_a_spent_schedule_never_holds_the_rate_at_zero(caplog):
    model = build()
    model.compile(recipe="original")
    assert rates_of(model, TEXTS, LABELS, 4, 2, steps_per_epoch=5) == pytest.approx(papers_rates(5e-5, 10), rel=1e-4)
    assert rates_of(model, iter([(TEXTS, LABELS)]))[0] == pytest.approx(5e-5)
    assert "stays at its peak" in caplog.text
    model.fit(TEXTS, LABELS, verbose=0)
    model.train_on_batch(TEXTS, LABELS)
    assert float(model.optimizer.learning_rate) == pytest.approx(5e-5)
    with pytest.raises(kb.InputError, match="give steps_per_epoch"):
        model.fit(iter([(TEXTS, LABELS)]), epochs=2)


def test_backup_and_restore_resumes_the_schedule(tmp_path):
    def interrupt(batch, logs):
        if int(model.optimizer.iterations) == 13:
            raise KeyboardInterrupt

    model, backup = build(), keras.callbacks.BackupAndRestore(str(tmp_path))
    model.compile(recipe="original")
    with pytest.raises(KeyboardInterrupt):
        rates_of(
            model, TEXTS, LABELS, 2, 2, callbacks=[backup, keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)]
        )
    assert rates_of(model, TEXTS, LABELS, 2, 2, callbacks=[backup]) == pytest.approx(
        papers_rates(5e-5, 20)[10:], rel=1e-4
    )


def test_keras_own_export_takes_ids(tmp_path):
    model, batch = build(), support.id_batch([5, 9])
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.serve(batch), model(batch), atol=1e-5)


@pytest.mark.slow
def test_a_reloaded_model_goes_on_with_its_schedule(tmp_path):
    model = build()
    model.compile(kb.create_optimizer(1e-3), metrics=[keras.metrics.F1Score("macro")])
    stop = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: setattr(model, "stop_training", True))
    save = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", "val_f1_score", save_best_only=True)
    first = rates_of(model, TEXTS, LABELS, 2, 2, callbacks=[stop, save], validation_data=(TEXTS, LABELS))
    rest = rates_of(keras.models.load_model(tmp_path / "best.keras"), TEXTS, LABELS, 2, 2, initial_epoch=1)
    assert first + rest == pytest.approx(papers_rates(1e-3, 20), rel=1e-4)


def test_callbacks_that_set_the_rate():
    model = build()
    model.compile(kb.create_optimizer(1e-3, 100, 0))
    with_no_gain = keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=1, min_delta=9.0)
    rates = rates_of(model, TEXTS, LABELS, 20, 4, callbacks=[with_no_gain])
    assert rates == pytest.approx([1e-3, 0.99e-3, 0.49e-3, 0.245e-3], rel=1e-4)

    before = model.head.kernel.numpy()
    model.fit(TEXTS, LABELS, callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch: 0.0)], verbose=0)
    np.testing.assert_array_equal(model.head.kernel, before)  # The rate reaches a step that is already traced.
    with pytest.raises(kb.InputError, match="num_warmup_steps=0"):
        kb.create_optimizer(1e-3, 100).learning_rate *= 0.9


@pytest.mark.slow
def test_early_stopping_watches_a_taggers_f1_with_no_mode_given():
    model, sentences, tags = build(kb.BertTagger, num_labels=2), [["ada", "sat"]] * 4, [["B-PER", "O"]] * 4
    model.compile(kb.create_optimizer(1e-2, num_warmup_steps=0))
    stopping = keras.callbacks.EarlyStopping("val_f1", patience=4, restore_best_weights=True)
    history = model.fit(sentences, tags, epochs=50, validation_data=(sentences, tags), callbacks=[stopping], verbose=0)
    assert stopping.best == max(history.history["val_f1"]) == 1
    assert len(history.epoch) < 50


def test_class_and_sample_weights_multiply_and_give_a_weighted_mean():
    model = build(config=support.config(num_hidden_layers=1, **support.NO_DROPOUT))
    model.compile(keras.optimizers.SGD(0.0))
    is_good, weights = np.array(LABELS) == "good", np.arange(20.0)
    losses = -special.log_softmax(model.predict(TEXTS, verbose=0), 1)[range(20), 1 * is_good]
    history = model.fit(TEXTS, np.eye(2)[1 * is_good], class_weight={"Good": 3}, sample_weight=weights, verbose=0)
    assert history.history["loss"] == pytest.approx([np.average(losses, weights=weights * (1 + 2 * is_good))])
    with pytest.raises(kb.InputError, match="class_weight has the label 'meh'"):
        model.fit(TEXTS, LABELS, class_weight={"meh": 3})


def test_a_hook_that_would_never_be_called_is_refused():
    class Mine(kb.BertClassifier):
        def compute_loss(self, *arguments):
            return 0.0

    with pytest.raises(kb.InputError, match="Override objectives"):
        build(Mine).compile()


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.quick("True")
def test_a_model_that_has_trained_is_freed(recompute):
    model = build(num_labels=2, recompute=recompute)
    model.compile()
    model.fit(TEXTS, LABELS, verbose=0)
    model.classify(TEXTS)
    variables = [weakref.ref(weight.value) for weight in model.weights]
    del model
    keras.backend.clear_session()
    gc.collect()
    assert [each() for each in variables if each() is not None] == []


@pytest.mark.slow
def test_finished_results_are_traced_once_and_follow_the_settings(monkeypatch):
    calls, call = [], kb.BertEncoder.call
    monkeypatch.setattr(kb.BertEncoder, "call", lambda *a, **k: calls.append(1) or call(*a, **k))
    classifier, tagger = build(), build(kb.BertTagger, num_labels=3)
    answerer, chooser = build(kb.BertQuestionAnswerer, n_best_size=3), build(kb.BertMultipleChoice, max_seq_length=9)
    pretrainer = build(kb.BertPretrainer, next_sentence=False)
    for texts in (["a [MASK]"], TEXTS, ["a cat " * 99], TEXTS * 2):
        classifier.classify(texts)
        tagger.tag(texts)
        answerer.answer(texts, texts)
        chooser.choose(texts, [texts] * len(texts))
        pretrainer.fill_mask(texts)
    assert len(calls) == 10  # Each model has a graph for one row, and another for any number.
    classifier.label_names = ["no", "yes"]
    assert set(classifier.classify(TEXTS)) <= {"no", "yes"}


def test_results_carry_their_scores():
    model = build(label_names=["x", "y", "z"])
    probabilities = special.softmax(model.predict(TEXTS, verbose=0), 1)
    best_two = [[("xyz"[at], pytest.approx(row[at], abs=1e-5)) for at in np.argsort(-row)[:2]] for row in probabilities]
    assert model.classify(TEXTS, top_k=2) == best_two
    assert model.classify(TEXTS, with_probabilities=True) == [pair[0] for pair in best_two]

    answerer = build(kb.BertQuestionAnswerer, n_best_size=4)
    candidates = answerer.answer("who", "ada and bob sat", top_k=4)
    assert candidates[0] == answerer.answer("who", "ada and bob sat")
    assert sum(each["score"] for each in candidates) == pytest.approx(1, abs=1e-5)


def test_batches_are_cut_by_token_count_and_hold_little_padding(monkeypatch):
    monkeypatch.setattr(predictor, "BATCH_TOKENS", 64)
    model, shapes = build(), []
    texts = ["a"] * 30 + ["a cat " * 99] + ["the dog"] * 10
    expected, pad_rows = model.classify(texts, batch_size=1), predictor.batches.pad_rows
    monkeypatch.setattr(
        predictor.batches, "pad_rows", lambda ids, by: shapes.append(ids["input_mask"].shape) or pad_rows(ids, by)
    )
    assert model.classify(texts) == expected
    assert shapes == [(1, 64), (16, 4), (21, 3), (3, 3)]


def test_a_pretrainer_predicts_only_as_far_as_the_longest_text():
    model = build(kb.BertPretrainer, next_sentence=True)
    texts = ["a cat", "the dog ran", "a"]
    logits = model.predict(texts, batch_size=2, verbose=0)["masked_lm_logits"]
    whole = model(kb.BertPreprocessor(model.tokenizer, 5)(texts))["masked_lm_logits"]
    assert logits.shape == (3, 5, len(support.VOCAB))
    np.testing.assert_allclose(logits[2, :3], whole[2, :3], atol=1e-5)


@pytest.fixture(scope="module")
def adapted():
    model = build(config=support.config(**support.NO_DROPOUT))
    start = support.weights_of(model)
    model.enable_lora(rank=2, alpha=6)
    model.compile(kb.create_optimizer(1e-2, 20))
    model.fit(TEXTS, LABELS, batch_size=4, shuffle=False, verbose=0)
    return model, start


def test_lora_trains_only_its_adapters_and_the_head(adapted):
    model, start = adapted
    trained = {weight.path.rpartition("/")[2] for weight in model.encoder.blocks[0].trainable_weights}
    assert trained == {"lora_kernel_a", "lora_kernel_b"}
    change = {name: value - start[name] for name, value in support.weights_of(model).items()}
    assert np.linalg.matrix_rank(change["encoder.layer.0.attention.output.dense.weight"], 1e-6) == 2
    assert not change["embeddings.word_embeddings.weight"].any()
    assert change["classifier.weight"].any()


def test_lora_never_computes_a_frozen_matrix_gradient(adapted):
    model, _ = adapted
    graph = tf.function(model.train_step, autograph=False).get_concrete_function(
        (tf.nest.map_structure(tf.constant, support.id_batch([5])), tf.constant([0]))
    )
    needed = tf.compat.v1.graph_util.extract_sub_graph(
        graph.graph.as_graph_def(), [op.name for op in graph.graph.get_operations() if op.type == "ResourceApplyAdam"]
    )
    products = [graph.graph.get_operation_by_name(node.name) for node in needed.node if node.op == "MatMul"]
    shapes = {tuple(op.outputs[0].shape) for op in products if "block_" in op.name and None not in op.outputs[0].shape}
    assert {shape for shape in shapes if shape[0] > 1} == {(16, 2), (2, 16), (2, 48)}  # The others are one token's.


def test_a_keras_file_keeps_the_adapters_and_training_goes_on(adapted, tmp_path):
    model, _ = adapted
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    for ours, theirs in zip(
        model.weights + model.optimizer.variables, loaded.weights + loaded.optimizer.variables, strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)
    assert len(loaded.trainable_weights) == len(model.trainable_weights)
    assert loaded.train_on_batch(TEXTS, LABELS)[0] == pytest.approx(model.test_on_batch(TEXTS, LABELS)[0], abs=1e-5)


@pytest.mark.slow
def test_folders_and_exports_hold_merged_weights(adapted, tmp_path):
    model = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(adapted[0]))
    model.set_weights(adapted[0].get_weights())
    for layer in (model.encoder.blocks[0].expand, model.head):  # Keras's own way, a layer at a time.
        layer.enable_lora(3, b_initializer="ones")
    expected = model.predict(TEXTS, verbose=0)
    model.save_pretrained(tmp_path / "folder")
    merged = kb.BertClassifier.from_pretrained(tmp_path / "folder")
    np.testing.assert_allclose(merged.predict(TEXTS, verbose=0), expected, atol=1e-4)
    served = tf.saved_model.load(kb.export_saved_model(model, tmp_path / "1"))
    np.testing.assert_allclose(
        served.signatures["serving_default"](text=tf.constant(TEXTS))["logits"], expected, atol=1e-4
    )
    assert sum(np.prod(weight.shape) for weight in served.weights) == merged.count_params()

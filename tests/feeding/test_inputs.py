"""However a user holds the examples, the scores and the logits are those of plain lists."""

import collections

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.feeding import hold_out
from keras_bert.feeding.in_memory import Data
from tests import support

TEXTS, LABELS = support.reviews(10)
IDS = [["bad", "good"].index(label) for label in LABELS]
FRAME = pd.DataFrame({"id": range(10), "review": TEXTS, "label": LABELS}, index=range(30, 20, -1))
slices = tf.data.Dataset.from_tensor_slices


def build(cls=kb.BertClassifier, **settings):
    return cls(support.config(num_hidden_layers=1), tokenizer=support.tokenizer(), **settings)


@pytest.fixture(scope="module")
def model():
    return build(label_names=["bad", "good"])


class Batches(keras.utils.PyDataset):
    def __init__(self, x=TEXTS, y=LABELS):
        super().__init__()
        self.x, self.y, self.epochs_ended = x, y, 0

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.x[4 * index : 4 * index + 4], np.array(self.y[4 * index : 4 * index + 4])

    def on_epoch_end(self):
        self.epochs_ended += 1


def unpadded():
    rows = [[2, *row, 3] for row in support.tokenizer()(TEXTS).to_list()]
    return {"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}


def padded():
    return {name: tf.ragged.constant(rows).to_tensor().numpy().astype(np.int64) for name, rows in unpadded().items()}


def one_by_one(columns):
    """A dataset whose elements differ in length, as tensorflow-datasets gives them."""
    specs = tf.nest.map_structure(lambda rows: tf.TensorSpec(rows.shape[1:], rows.dtype), columns)
    rows = [
        tf.nest.map_structure(lambda column, i=i: column[i], columns)
        for i in range(tf.nest.flatten(columns)[0].shape[0])
    ]
    return tf.data.Dataset.from_generator(lambda: iter(rows), output_signature=specs)


FORMS = {
    "pandas columns": lambda: (FRAME["review"], FRAME["label"].astype("category")),
    "a frame": lambda: (FRAME, None),
    "frames of one column": lambda: (FRAME[["review"]], FRAME[["label"]]),
    "dummies": lambda: (FRAME["review"].astype("string"), pd.get_dummies(FRAME["label"])),
    "NumPy strings": lambda: (np.array(TEXTS), np.array(LABELS)),
    "NumPy bytes": lambda: (np.array(TEXTS, "S")[:, None], np.array(LABELS, "S")),
    "tensors": lambda: (tf.constant(TEXTS), tf.constant(LABELS)),
    "a PyDataset": lambda: (Batches(), None),
    "a generator": lambda: ((Batches()[index] for index in range(3)), None),
    "TFDS records": lambda: (slices({"idx": np.arange(10), "sentence": TEXTS, "label": IDS}), None),
    "batched records": lambda: (slices({"text": TEXTS, "label": LABELS}).batch(4), None),
    "Transformers' names": lambda: (collections.UserDict(padded()), IDS),
    "unpadded ids with labels": lambda: (unpadded() | {"labels": IDS}, None),
    "a dataset of them": lambda: (slices((padded(), np.eye(2)[IDS])).batch(4), None),
    "unbatched ids": lambda: (
        one_by_one({"input_ids": tf.ragged.constant(unpadded()["input_ids"]), "label": tf.constant(IDS)}),
        None,
    ),
}


@pytest.fixture(scope="module")
def expected(model):
    logits = model(kb.BertPreprocessor(model.tokenizer, 16)(TEXTS)).numpy()
    return logits, float(-np.mean(tf.nn.log_softmax(logits).numpy()[range(10), IDS]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.quick("pandas", "Transformers", "batched", "a frame", "a PyDataset")
def test_a_classifier(model, expected, form):
    np.testing.assert_allclose(model.predict(FORMS[form]()[0], verbose=0), expected[0], atol=1e-5)
    assert model.evaluate(*FORMS[form](), verbose=0)[0] == pytest.approx(expected[1], abs=1e-5)


def test_pairs(model):
    seconds = TEXTS[::-1]
    expected = model.predict((TEXTS, seconds), verbose=0)
    named = {"premise": TEXTS, "hypothesis": seconds}
    for x in (pd.DataFrame(named), slices(named), [pd.Series(TEXTS), pd.Series(seconds)], iter([(TEXTS, seconds)])):
        np.testing.assert_allclose(model.predict(x, verbose=0), expected, atol=1e-5)


def test_calling_a_model_and_its_single_batch_methods(model, expected):
    np.testing.assert_allclose(model(padded()), expected[0], atol=1e-5)
    np.testing.assert_allclose(model.predict_on_batch(TEXTS), expected[0], atol=1e-5)
    assert model.test_on_batch(TEXTS, LABELS)[0] == pytest.approx(expected[1], abs=1e-5)
    with pytest.raises(kb.InputError, match="predict take the text itself"):
        model(TEXTS)


def test_a_py_dataset_and_a_generator_train():
    model, batches = build(num_labels=2), Batches()
    model.compile()
    model.fit(batches, epochs=2, validation_data=Batches(), verbose=0)
    # The recipe reads it once before training.
    assert (int(model.optimizer.iterations), batches.epochs_ended, model.label_names) == (6, 3, ("bad", "good"))

    drawn = []
    endless = (drawn.append(step) or batches[step % 3] for step in range(99))
    model.fit(endless, steps_per_epoch=2, epochs=2, verbose=0)
    assert int(model.optimizer.iterations) == 10
    assert drawn == [0, 1, 2, 3]


def test_a_frame_splits_by_position_and_names_come_from_all_of_it():
    model, frame = build(num_labels=3), FRAME.assign(label=[*LABELS[:9], "odd"])
    model.compile(keras.optimizers.SGD(0.0))
    history = model.fit(frame["review"], frame["label"], validation_split=0.2, verbose=0).history
    assert model.label_names == ("bad", "good", "odd")
    _, held_out = hold_out.split(model.feeder(), Data(frame["review"], frame["label"]), 0.2)
    assert "odd" not in held_out.y and history["val_loss"][0] == pytest.approx(
        model.evaluate(*held_out[:2], verbose=0)[0]
    )


@pytest.mark.slow
def test_squad_as_tensorflow_datasets_has_it():
    model, texts = build(kb.BertQuestionAnswerer), (["who", "where"], ["é ada sat", "a cat"])
    expected = model.evaluate(texts, [(2, 5), None], verbose=0)
    answers = {"text": tf.ragged.constant([["ada", "ada sat"], []]), "answer_start": tf.ragged.constant([[2, 2], []])}
    record = {"id": tf.constant(["1", "2"]), "question": tf.constant(texts[0]), "context": tf.constant(texts[1])}
    dataset = one_by_one(record | {"answers": answers})
    for x in (dataset, dataset.padded_batch(2)):
        assert model.evaluate(x, verbose=0) == pytest.approx(expected)
    assert model.evaluate(texts, {name: rows.to_list() for name, rows in answers.items()}, verbose=0) == pytest.approx(
        expected
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="not at their answer_start"):
        model.evaluate(slices((texts, {"text": ["ada", "cat"], "answer_start": [3, 2]})), verbose=0)


def test_conll_as_tensorflow_datasets_has_it():
    model, words, tags = build(kb.BertTagger, label_names=["O", "B-A"]), [["ada", "sat"], ["cats"]], [[1, 0], [0]]
    expected = model.evaluate(words, tags, verbose=0)
    columns = {"tokens": tf.ragged.constant(words), "ner": tf.ragged.constant(tags), "pos": tf.ragged.constant(tags)}
    for x in (
        one_by_one(columns),
        one_by_one((columns["tokens"], columns["ner"])),
        pd.DataFrame({"tokens": words, "ner_tags": tags}),
    ):
        assert model.evaluate(x, verbose=0) == pytest.approx(expected)
    assert len(expected) == 2  # Loss and accuracy. F1 is in the logs.


def test_choices_in_fields_of_their_own():
    model = build(kb.BertMultipleChoice)
    expected = model.evaluate((["a", "the"], [["cat", "dog"], ["fish", "bird"]]), [1, 0], verbose=0)
    record = {"startphrase": ["a", "the"], "ending0": ["cat", "fish"], "ending1": ["dog", "bird"], "label": [1, 0]}
    assert model.evaluate(slices(record), verbose=0) == pytest.approx(expected)


@pytest.mark.parametrize(
    "x, message",
    [
        (pd.DataFrame({"title": ["a"], "body": ["b"]}), "which of the fields title, body"),
        (pd.Series(["a", None]), "item 1"),
        ({"input_ids": [[2, 3]], "position_ids": [[5, 6]]}, "position_ids would not be read"),
        ({"input_ids": [[2, 999]]}, "outside vocab_size"),
        ({"input_ids": [[2, 3]], "token_type_ids": [[0, 2]]}, "outside type_vocab_size"),
        ({"input_ids": [[2] * 65]}, "longer than max_position_embeddings"),
        (np.array([[2, 3]]), "Expected text"),
    ],
)
def test_what_cannot_be_read_is_refused_at_once(model, x, message):
    with pytest.raises(kb.InputError, match=message):
        model.predict(x, verbose=0)


def test_an_id_past_the_vocabulary_never_gives_plausible_logits_under_xla():
    model, ids = build(num_labels=2), {"input_ids": np.array([[2, 7, 3], [2, 999, 3]])}
    model.compile(jit_compile=True)
    with pytest.raises(kb.InputError, match="outside vocab_size"):
        model.fit(ids, [0, 1], verbose=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside vocab_size"):
        model.predict(slices(ids).batch(2), verbose=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside vocab_size"):
        tf.function(model)(ids)
    assert np.isnan(tf.function(model, jit_compile=True)(ids)).tolist() == [[False, False], [True, True]]

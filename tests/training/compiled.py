"""Ten updates of each kind of task, to run compiled and uncompiled."""

import contextlib
import functools
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

import keras_bert as kb
from keras_bert.layers.embeddings import Embeddings
from tests import relatives, support

CLIP = 0.05  # Far below the gradients' norm, so clipping is always active.
TEXTS = [" ".join(text.split()[: index % 7 + 1]) for index, text in enumerate(support.reviews(77)[0])]  # 9⅝ batches.


def records(count=80, lengths=(6, 13), width=12):
    """Neighbouring rows have from one to four targets, and the second half of each batch of 8 far fewer."""
    rng = np.random.default_rng(0)
    batch = support.id_batch(rng.integers(*lengths, count), width)
    targets = np.resize([4, 3, 4, 2, 1, 0, 1, 1], count)[:, None]
    return batch | {
        "masked_lm_positions": np.tile(np.arange(1, 5, dtype=np.int32), (count, 1)),
        "masked_lm_ids": rng.integers(5, 60, (count, 4), np.int32),
        "masked_lm_weights": (np.arange(4) < targets).astype(np.float32),
        "next_sentence_labels": rng.integers(0, 2, (count, 1), np.int32),
    }


def against_the_batch(labels, scores):
    """Each example's loss depends on every other's score."""
    return tf.reduce_logsumexp(scores[:, 0] - scores + tf.cast(labels[:, None], tf.float32), 1)


class Ranker(kb.BertClassifier):
    def objectives(self):
        return kb.Objective(loss=against_the_batch, whole_batch=True)


@contextlib.contextmanager
def only_in_xla_with_slots():
    """An assertion fails wherever TensorFlow's own kernels run the encoder. XLA leaves assertions out."""
    embed = Embeddings.call

    def call(self, word_ids, type_ids, position_ids, seed=None):
        assert word_ids.shape[0] <= 256  # Padded, a micro-batch has at least twice as many.
        with tf.control_dependencies([tf.Assert(tf.reduce_all(word_ids < 0), ["This ran outside XLA."])]):
            return embed(self, tf.identity(word_ids), type_ids, position_ids, seed)

    with mock.patch.object(Embeddings, "call", call):
        yield


def train(
    cls, data, strategy=None, jit_compile=False, parts=1, optimizer="adam", lora=False, family="bert", **settings
):
    keras.utils.set_random_seed(0)
    with (strategy or tf.distribute.get_strategy()).scope():
        own = {"family": family, "options": relatives.OPTIONS.get(family)}
        config = support.config(max_position_embeddings=256, **own, **support.NO_DROPOUT)
        model = cls(config, tokenizer=support.tokenizer(), max_seq_length=256, **settings)
        if lora:
            model.enable_lora(2)
        if optimizer == "sgd":  # For where the true gradient of a weight is 0: Adam would magnify the rounding.
            updates = keras.optimizers.SGD(0.01)
        else:
            updates = kb.create_optimizer(2e-4 if optimizer == "muon" else 1e-3, 12, 2, optimizer, max_grad_norm=CLIP)
        model.compile(updates, jit_compile=jit_compile, gradient_accumulation_steps=parts)
    before = support.weights_of(model)
    with only_in_xla_with_slots() if jit_compile else contextlib.nullcontext():
        [loss] = model.fit(*data, batch_size=8, shuffle=False, verbose=0).history["loss"]
        scores = model.evaluate(*data, batch_size=8, verbose=0, return_dict=True) if cls is kb.BertTagger else {}
    after = support.weights_of(model)
    assert model.optimizer.iterations.numpy() == 10
    assert max(np.abs(after[name] - before[name]).max() for name in after) > 5e-4
    return after | scores | {"log_of_training_loss": np.log(loss)}  # So that its tolerance is a share of it.


def train_a_deep_model(case):
    """With dropout, and with blocks that are alike."""
    deep = functools.partial(support.config, num_hidden_layers=3)
    with mock.patch.multiple(support, config=deep, NO_DROPOUT={}):
        CASES[case](jit_compile=True)


class Uncompilable(kb.BertClassifier):
    def call(self, inputs, training=False):
        logits = super().call(inputs, training)
        return logits * tf.ensure_shape(tf.numpy_function(lambda: np.float32(1), [], tf.float32), [])


def fall_back(strategy=None, jit_compile=False):
    """With "auto", as on an accelerator."""
    with mock.patch("keras_bert.training.devices.has_accelerator", return_value=True):
        with (strategy or tf.distribute.get_strategy()).scope():
            keras.utils.set_random_seed(0)
            config = support.config(num_hidden_layers=1, **support.NO_DROPOUT)
            model = Uncompilable(config, 3, tokenizer=support.tokenizer())
            model.compile(kb.create_optimizer(1e-3, 12, 2), jit_compile=jit_compile and "auto")
        assert model.jit_compile == jit_compile
    with mock.patch("keras_bert.training.costs.Costs.compile_seconds", 0):
        [loss] = model.fit(*_CLASSES, batch_size=8, shuffle=False, verbose=0).history["loss"]
    assert not model.jit_compile and model.optimizer.iterations.numpy() == 10
    return support.weights_of(model) | {"training_loss": loss}


_RECORDS = (records(77, (6, 25), 256),)
_CLASSES = TEXTS, np.arange(77) % 3
_TAGS = [text.split() for text in TEXTS], [[len(word) % 3 for word in text.split()] for text in TEXTS]
_TRIPLETS = ((TEXTS, TEXTS[7:14] * 11, [text if index % 3 else "" for index, text in enumerate(TEXTS[::-1])]),)
CASES = {
    "pretrainer": functools.partial(train, kb.BertPretrainer, _RECORDS),
    "classifier": functools.partial(train, kb.BertClassifier, _CLASSES, num_labels=3),
    "tagger": functools.partial(train, kb.BertTagger, _TAGS, label_names=["O", "B-A", "I-A"]),
    "embedder": functools.partial(train, kb.BertEmbedder, _TRIPLETS, optimizer="sgd"),
    "accumulation": functools.partial(train, kb.BertPretrainer, _RECORDS, parts=3, recompute=True),
    "lora": functools.partial(train, kb.BertClassifier, _CLASSES, num_labels=3, lora=True),
    "muon": functools.partial(train, kb.BertClassifier, _CLASSES, num_labels=3, optimizer="muon"),
    "accumulated_embedder": functools.partial(train, kb.BertEmbedder, _TRIPLETS, optimizer="sgd", parts=2),
    "own_whole_batch_loss": functools.partial(train, Ranker, _CLASSES, num_labels=1, optimizer="sgd"),
    "fall_back": fall_back,
    **{
        family: functools.partial(train, kb.BertClassifier, _CLASSES, num_labels=3, family=family, optimizer="sgd")
        for family in relatives.MODERN
    },
}

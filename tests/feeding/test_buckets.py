"""The shapes of compiled batches: as few as pay for themselves, and never too small."""

import csv
import math
from unittest import mock

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import keras_bert as kb
from keras_bert.feeding import shaping
from keras_bert.feeding.buckets import Buckets, Shape
from keras_bert.layers.packed import PackedLayout
from keras_bert.training.costs import Costs
from keras_bert.training.runner import StepRunner
from tests import support

LENGTHS = st.lists(st.integers(0, 40), min_size=1, max_size=9)
BASE_ON_AN_H100 = Costs(kb.BertConfig(), 3e14, training=True)


def numbered(lengths):
    """Every token has an id of its own, and as its label that id's negative."""
    mask = (np.arange(max(*lengths, 1)) < np.array(lengths)[:, None]).astype(np.int32)
    ids = np.cumsum(mask).reshape(mask.shape) * mask
    return {"input_word_ids": ids, "input_mask": mask}, -ids, np.array(lengths)


def new_buckets():
    return Buckets(BASE_ON_AN_H100.step_seconds, BASE_ON_AN_H100.compile_seconds)


@pytest.fixture(scope="module")
def tagger(tokenizer):
    return kb.BertTagger(support.config(num_hidden_layers=1), 3, tokenizer=tokenizer)


@hypothesis.given(
    st.lists(LENGTHS, min_size=1, max_size=3), st.lists(LENGTHS, min_size=1, max_size=2), st.integers(1, 3)
)
def test_no_batch_loses_a_token_whatever_the_shapes_were_chosen_from(tagger, sample, replicas, parts):
    buckets, given = new_buckets(), [numbered(lengths) for lengths in replicas]
    buckets.plan([shaping.needed_shape([numbered(lengths)], parts) for lengths in sample], steps=100)
    shape = buckets.shape_for(shaping.needed_shape(given, parts))
    shares, budget = shaping.padded(given, shape, parts, tagger.encoding(), lengths_vary=True)
    assert len({share[1].shape for share in shares}) == 1
    for (inputs, labels, totals), lengths in zip(shares, replicas, strict=True):
        found = []
        for ids, mask in zip(*(np.split(column, parts) for column in inputs.values()), strict=True):
            layout = PackedLayout(tf.constant(mask), 1, False, budget)
            slots = layout.flatten(tf.constant(ids))
            assert slots.shape == [budget.slots] and not layout.has_lost_tokens
            np.testing.assert_array_equal(layout.unflatten(tf.cast(slots[:, None], tf.float32))[..., 0], ids)
            found += [each for each in slots.numpy() if each]
        assert found == list(range(1, sum(lengths) + 1))
        np.testing.assert_array_equal(labels, -inputs["input_word_ids"])
        np.testing.assert_array_equal(totals, inputs["input_mask"].sum(1))


def test_a_label_that_is_as_wide_as_the_ids_by_chance_keeps_its_width():
    batch, encoding = (numbered([5, 1])[0], np.ones((2, 5))), kb.BertClassifier(support.config(), 5).encoding()
    [(inputs, labels)], _ = shaping.padded([batch], Shape(2, 8, 32), 1, encoding, lengths_vary=True)
    assert inputs["input_mask"].shape == (2, 8) and labels.shape == (2, 5)


@pytest.mark.parametrize("steps, count", [(300, 1), (100_000, 2)])
def test_a_second_shape_is_added_only_if_the_job_is_long_enough_to_pay_for_it(steps, count):
    buckets = new_buckets()
    buckets.plan([Shape(32, 64, 1500)] * 99 + [Shape(32, 512, 4000)], steps, has_every_row=True)
    assert len(buckets.shapes) == count


def shapes_in_training(model, *data, **options):
    """The runner's own reading, planning and padding, for BERT-base on an H100. No step is traced or run."""
    used = []

    def padded(*arguments):
        shares, budget = pad(*arguments)
        used.append((budget, shaping.mask_of(shares[0]).shape, shaping.mask_of(shares[0]).sum()))
        return shares, budget

    pad = shaping.padded
    with (
        mock.patch.object(Costs, "of", return_value=BASE_ON_AN_H100),
        mock.patch.object(shaping, "padded", padded),
        mock.patch.object(StepRunner, "_run_padded", lambda *_: {"loss": tf.constant(0.0)}),
    ):
        model.compile(kb.create_optimizer(1e-4), jit_compile=True)
        model.fit(*data, verbose=0, **options)
    fill = sum(tokens for *_, tokens in used) / sum(budget.slots for budget, *_ in used)
    return len({each[:2] for each in used}), fill


def small(cls, **settings):
    tokenizer = kb.BertTokenizer.from_pretrained(support.hub(support.TINY))
    config = support.config(vocab_size=tokenizer.vocab_size, num_hidden_layers=1, max_position_embeddings=512)
    return cls(config, tokenizer=tokenizer, **settings)


def test_banking77_takes_one_shape():
    with support.shared("data/banking77/train.csv").open() as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    count, fill = shapes_in_training(small(kb.BertClassifier, num_labels=2), texts, [0] * len(texts), epochs=3)
    assert count == 1 and fill > 0.55


def test_mrpc_takes_one_shape():
    rows = [line.split("\t") for line in support.shared("data/glue/MRPC/train.tsv").read_text().splitlines()[1:]]
    pairs = [row[3] for row in rows], [row[4] for row in rows]
    count, fill = shapes_in_training(small(kb.BertClassifier, num_labels=2), pairs, [0] * len(rows), epochs=3)
    assert count == 1 and fill > 0.8


@pytest.mark.slow
def test_conll_takes_one_shape():
    blocks = support.shared("data/conll2003/eng.train").read_text().strip().split("\n\n")
    words = [[line.split()[0] for line in block.splitlines()] for block in blocks]
    tags = [[0] * len(each) for each in words]
    assert shapes_in_training(small(kb.BertTagger, num_labels=2), words, tags, epochs=3)[0] == 1


def test_default_shards_take_one_shape(tmp_path):
    corpus, source = support.shared("data/wikipedia_en/wiki_00"), support.hub(support.TINY)
    support.command(
        "create_pretraining_data", input_file=corpus, init_checkpoint=source, output_file=tmp_path / "a", num_workers=1
    )
    count, fill = shapes_in_training(
        small(kb.BertPretrainer), kb.pretraining_dataset(tmp_path / "a", 256), steps_per_epoch=150
    )
    assert count == 1 and fill > 0.9


@pytest.mark.parametrize("rows", [3001, 6000])
def test_rising_lengths_take_two_shapes_at_most(rows, monkeypatch):
    monkeypatch.setattr("keras_bert.training.runner._MOST_ROWS_AHEAD", 3100 if rows == 3001 else 320)
    model = kb.BertClassifier(support.config(num_hidden_layers=1, max_position_embeddings=512), 2)
    ids = support.id_batch([math.ceil(length) for length in np.linspace(3, 512, rows)], 512)
    assert shapes_in_training(model, ids, [0] * rows, shuffle=False)[0] == (1 if rows == 3001 else 2)

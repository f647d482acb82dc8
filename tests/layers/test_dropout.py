"""Dropout under XLA, whose masks come from a hash."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_bert.layers import dropout

SHAPE = 512, 768
SPREAD = np.prod(SHAPE) ** -0.5  # The standard deviation of the correlation of two independent masks.


@tf.function(jit_compile=True)
def dropped(seed, rate=0.5):
    return dropout.dropout(tf.ones(SHAPE), rate, seed)


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5])
def test_it_drops_at_the_rate_and_keeps_the_mean(rate):
    values = dropped(tf.constant([7, 0]), rate).numpy()
    np.testing.assert_allclose(np.unique(values), [0, 1 / (1 - rate)], rtol=1e-6)
    for axis, count in ((None, values.size), (0, SHAPE[0]), (1, SHAPE[1])):
        assert np.abs(np.mean(values == 0, axis) - rate).max() < 5 * (rate * (1 - rate) / count) ** 0.5 + 2 / count


def test_masks_are_independent_between_steps_layers_and_replicas():
    generator = keras.random.SeedGenerator(12345)
    steps = [dropout.next_seed(generator) for _ in range(3)]
    places = [0, 1, 2, 3, 5, 100_003, 100_004]  # The last two are on the second replica.
    masks = [dropped(dropout.branch(seed, place)).numpy().ravel() for seed, place in itertools.product(steps, places)]
    assert np.abs(np.corrcoef(masks) - np.eye(len(masks))).max() < 4.5 * SPREAD


def test_no_mask_is_a_shifted_copy_of_itself_or_of_the_next_steps():
    first, second = (np.fft.rfft(dropped(tf.constant([7, step])).numpy().ravel() - 1) for step in (0, 1))
    with_itself, with_next = (np.fft.irfft(first * other.conj()) * SPREAD**2 for other in (first, second))
    assert max(np.abs(with_itself[1:]).max(), np.abs(with_next).max()) < 6 * SPREAD

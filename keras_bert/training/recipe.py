"""Fine-tuning's defaults, for Python and the commands alike. They follow from the model's size and the data alone."""

import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert.families.family import family_of
from keras_bert.feeding.in_memory import Data
from keras_bert.training import devices

logger = logging.getLogger(__name__)

AUTO, ORIGINAL = RECIPES = ("auto", "original")
ORIGINAL_RATE, ORIGINAL_EPOCHS = 5e-5, 3
LEAST_UPDATES = 300
LEAST_TAGGER_UPDATES = 600  # Entities are rare, so a tagger first learns to find none.

_BASE_RATE, _BASE_WIDTH, _BASE_DEPTH = 2e-5, 768, 12  # The paper's choice for BERT-base on small sets.
_LORA_FACTOR, _HIGHEST_RATE = 20, 3e-3
_MOST_EPOCHS = 20
_BASE_TOKENS = {False: 32 * 128, True: 32 * 512}  # In a micro-batch of BERT-base, without and with an accelerator.
_ALWAYS_FITS = 100_000  # Tokens.
_SAMPLED_BATCHES = 32


class HeadStart(NamedTuple):
    """How a task's head begins. A `loss` takes the place of the task's usual one."""

    description: str
    is_probe: bool = False
    loss: str | None = None


def learning_rate(model: keras.Model, head: HeadStart | None = None) -> float:
    """Adam moves every weight by about the rate, and their effects add up over the width and, less, over the depth.

    So a model gets BERT-base's rate, scaled by that. Adapters, and a new head on a frozen encoder, start from nothing
    and are all that learns, so they need far more.
    """
    config, encoder = model.config, model.encoder
    size = config.hidden_size / _BASE_WIDTH * math.sqrt(config.num_hidden_layers / _BASE_DEPTH)
    rate = _BASE_RATE * family_of(config.family).rate_factor / size * (_LORA_FACTOR if encoder.lora_rank else 1)
    if not encoder.trainable_weights and not (head and head.is_probe):
        rate = _HIGHEST_RATE
    return float(f"{min(rate, _HIGHEST_RATE):.2g}")


def epochs(model: keras.Model, steps_per_epoch: int) -> int:
    """The paper's three, or on little data enough for the updates that a model needs to settle (Zhang et al., 2021)."""
    return max(ORIGINAL_EPOCHS, min(math.ceil(model.LEAST_UPDATES / steps_per_epoch), _MOST_EPOCHS))


def order_seed(model: keras.Model) -> int:
    """For shuffling. It comes from the model, so that Python and the commands, and all workers, have the same."""
    return int(model.encoder.seeds.state.numpy()[0])


def micro_batches(model: keras.Model, batches: tf.data.Dataset) -> int:
    """Into how many parts a replica must split its share of these batches of ids, for memory's sake."""
    config, strategy = model.config, model.distribute_strategy
    size = config.hidden_size / _BASE_WIDTH * config.num_hidden_layers / _BASE_DEPTH
    room = _BASE_TOKENS[devices.has_accelerator(strategy)] / size
    if room >= _ALWAYS_FITS:
        return 1
    masks = [Data.of(batch).x["input_mask"].numpy() for batch in batches.take(_SAMPLED_BATCHES)]
    parts = math.ceil(max(map(np.count_nonzero, masks), default=1) / room / strategy.num_replicas_in_sync)
    parts = min(parts, max(map(len, masks), default=1))
    if parts > 1:
        logger.info("Each batch is split into %d micro-batches, to save memory.", parts)
    return parts


def report(head: HeadStart, rate: float, updates: int | None) -> str:
    """Logs the choices, and returns that line."""
    length = f", {updates} updates" if updates else ""
    line = f"The automatic recipe: {head.description}, learning rate {rate:g}{length}."
    logger.info("%s", line)
    return line


def warn_if_undertrained(model: keras.Model, logs: Mapping[str, float]) -> None:
    """By the last training loss and accuracy: the model still guesses, or is right far more often than it is sure."""
    num_classes = model.scoreboard.classes
    if num_classes < 2 or "accuracy" not in logs:
        return
    is_guessing = logs["loss"] > 0.9 * math.log(num_classes)
    if is_guessing or logs["accuracy"] - math.exp(-logs["loss"]) > 0.3:
        advice = "Give it more epochs or a higher learning rate, or leave both to the automatic recipe."
        if not model.encoder.trainable_weights:
            advice = "Freeze fewer layers, or use LoRA."
        logger.warning("Training ended at a loss of %.2f, so the model is undertrained. %s", logs["loss"], advice)

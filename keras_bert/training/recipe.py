"""The recipe: from a model, its training data and what the user set to a plan. Python and every command use it."""

import dataclasses
import logging
import math
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.families.family import family_of
from keras_bert.feeding.feeder import can_be_read_twice, is_in_memory
from keras_bert.feeding.in_memory import Data
from keras_bert.training import devices
from keras_bert.training.optimizer import BertAdam, create_optimizer
from keras_bert.training.training_data import TrainingData

logger = logging.getLogger(__name__)

AUTO, ORIGINAL = RECIPES = ("auto", "original")
RANDOM_HEAD, KEPT_HEAD, PROBE = "a random head", "the head as it is", "a head that starts as a linear probe"
AS_BEGUN = "the head as the run began it"  # By a release that stored no plan. Such a run ends as it would have there.

_ORIGINAL_EPOCHS, _MOST_EPOCHS = 3, 20
_BASE_RATE, _BASE_WIDTH, _BASE_DEPTH = 2e-5, 768, 12  # The paper's choice for BERT-base on small sets.
_LORA_FACTOR, _MOST_BOOST, _HIGHEST_RATE = 20, 3, 3e-3
_BASE_TOKENS = {False: 32 * 128, True: 32 * 512}  # In a micro-batch of BERT-base, without and with an accelerator.
_ALWAYS_FITS = 100_000  # Tokens.
_SAMPLED_BATCHES = 32


@dataclasses.dataclass(frozen=True)
class Plan:
    """How to train. `make_plan` chooses whatever is None. Most fields are flags of the same name."""

    recipe: str | None = None
    learning_rate: float | None = None
    num_train_epochs: float | None = None
    num_train_steps: int | None = None
    warmup_proportion: float = 0.1
    num_warmup_steps: int | None = None
    decay_proportion: float = 1.0
    gradient_accumulation_steps: int | None = None
    optimizer: str | None = "adam"  # None stands for the user's own, with which only the micro-batches are chosen.
    bias_correction: bool | None = None
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    head_start: str | None = None
    loss: str | None = None  # In place of the task's usual one.
    score_unit: float | None = None  # Scores are learned as if they were divided by it.
    absent_labels: list[int] | None = None  # Those that have no example. Training leaves them as they are.
    order_seed: int | None = None  # For shuffling, in place of the model's own seed.

    def __post_init__(self) -> None:
        if self.recipe not in (None, *RECIPES):
            raise InputError(f"recipe must be {AUTO!r} or {ORIGINAL!r}, but is {self.recipe!r}.")
        for name, least in {"learning_rate": 0, "warmup_proportion": 0, "gradient_accumulation_steps": 1}.items():
            if (value := getattr(self, name)) is not None and not value >= least:
                raise InputError(f"{name} must be at least {least}, but is {value}.")
        if self.warmup_proportion > 1:
            raise InputError(f"warmup_proportion is a share of the updates, up to 1, but is {self.warmup_proportion}.")

    @property
    def is_automatic(self) -> bool:
        return self.recipe == AUTO and self.optimizer is not None

    def or_else(self, other: "Plan") -> "Plan":
        """With the other's value wherever this one has None."""
        open_fields = {name: value for name, value in vars(other).items() if getattr(self, name) is None}
        return dataclasses.replace(self, **open_fields)

    def create_optimizer(self, model: keras.Model) -> BertAdam:
        """Its rate and length are provisional wherever the plan leaves them open."""
        assert self.optimizer
        return create_optimizer(
            learning_rate(model, self),
            self.num_train_steps,
            self.num_warmup_steps,
            self.optimizer,
            self.bias_correction,
            **{name: getattr(self, name) for name in _OPTIMIZER_SETTINGS},
        )


_OPTIMIZER_SETTINGS = ("warmup_proportion", "decay_proportion", "weight_decay", "max_grad_norm")
PYTHON_SETTINGS = ("learning_rate", "bias_correction", *_OPTIMIZER_SETTINGS)  # Keywords of `compile`.


def make_plan(model: keras.Model, plan: Plan, training: TrainingData) -> Plan:
    """Fills in what the user left open. If that includes the head's start, it also starts the head.

    `plan` is what the user set, or all that a resumed run began with.
    """
    feeder, data = training.feeder, training.data

    def batches() -> tf.data.Dataset:
        return feeder.endless(data, order_seed(model, plan), 0) if is_in_memory(data.x) else feeder.dataset(data)

    can_read = training.can_be_read_again if plan.optimizer else can_be_read_twice(data.x)
    if plan.gradient_accumulation_steps is None:
        parts = micro_batches(model, batches) if plan.recipe == AUTO and can_read else 1
        plan = dataclasses.replace(plan, gradient_accumulation_steps=parts)
    if training.steps_per_epoch or plan.optimizer is None or not can_read:
        plan = plan.or_else(Plan(num_train_epochs=1, optimizer=None))
        if (plan.num_train_epochs or 0) % 1:
            raise InputError("epochs must be a whole number with steps_per_epoch, a stream or your own optimizer.")
    if plan.optimizer is None:
        return plan

    if plan.recipe == AUTO:
        plan = plan.or_else(Plan(loss=model.loss_for(training)))
    plan = plan if plan.head_start else model.start_head(plan, training)
    plan = plan.or_else(Plan(head_start=RANDOM_HEAD if model.has_new_head() else KEPT_HEAD))
    plan = _with_length(model, plan, training.batches_per_epoch)
    plan = dataclasses.replace(plan, learning_rate=learning_rate(model, plan))
    updates = f", {plan.num_train_steps} updates" if plan.num_train_steps else ""
    name = "automatic" if plan.recipe == AUTO else "original"
    logger.info("The %s recipe: %s, learning rate %g%s.", name, plan.head_start, plan.learning_rate, updates)
    return plan


def learning_rate(model: keras.Model, plan: Plan) -> float:
    """The automatic recipe takes BERT-base's rate, and scales it up for a narrower or shallower model.

    Adam moves every weight by about the rate, and fewer weights change the output less. Adapters, and a random head on
    a frozen encoder, start from nothing and are all that learns, so they need far more. On data too tiny for
    the usual number of updates, each is made larger.
    """
    if plan.learning_rate is not None:
        return plan.learning_rate
    config, encoder = model.config, model.encoder
    lora_factor = _LORA_FACTOR if encoder.lora_rank else 1
    if plan.recipe == ORIGINAL:
        return float(model.LEARNING_RATE * lora_factor)
    if not encoder.trainable_weights and plan.head_start != PROBE:
        return _HIGHEST_RATE
    size = config.hidden_size / _BASE_WIDTH * math.sqrt(config.num_hidden_layers / _BASE_DEPTH)
    rate = _BASE_RATE * family_of(config.family).rate_factor / size * lora_factor
    if plan.head_start == PROBE and plan.num_train_epochs == _MOST_EPOCHS and plan.num_train_steps:
        rate *= min(max(math.sqrt(model.LEAST_UPDATES / plan.num_train_steps), 1), _MOST_BOOST)
    return float(f"{min(rate, _HIGHEST_RATE):.2g}")


def _with_length(model: keras.Model, plan: Plan, steps_per_epoch: float | None) -> Plan:
    """The paper's three epochs or, on little data, enough for a model to settle (Zhang et al., 2021)."""
    if plan.num_train_steps or not steps_per_epoch:
        return plan
    if plan.recipe == AUTO:
        steps_per_epoch = math.ceil(steps_per_epoch)
    enough = min(math.ceil(model.LEAST_UPDATES / steps_per_epoch), _MOST_EPOCHS) if plan.recipe == AUTO else 0
    epochs = max(_ORIGINAL_EPOCHS, enough) if plan.num_train_epochs is None else plan.num_train_epochs
    steps = max(int(steps_per_epoch * epochs), 1)
    return plan.or_else(
        Plan(num_train_epochs=epochs, num_train_steps=steps, num_warmup_steps=int(steps * plan.warmup_proportion))
    )


def order_seed(model: keras.Model, plan: Plan) -> int:
    """It comes from the model, so that Python and the commands, and all workers, shuffle alike."""
    return int(model.encoder.seeds.state.numpy()[0]) if plan.order_seed is None else plan.order_seed


def micro_batches(model: keras.Model, batches: Callable[[], tf.data.Dataset]) -> int:
    """Into how many parts a replica must split its share of a batch, for memory's sake."""
    config, strategy = model.config, model.distribute_strategy
    size = config.hidden_size / _BASE_WIDTH * config.num_hidden_layers / _BASE_DEPTH
    token_budget = _BASE_TOKENS[devices.has_accelerator(strategy)] / size
    if token_budget >= _ALWAYS_FITS:
        return 1
    masks = [Data.of(batch).x["input_mask"].numpy() for batch in batches().take(_SAMPLED_BATCHES)]
    parts = math.ceil(max(map(np.count_nonzero, masks), default=1) / token_budget / strategy.num_replicas_in_sync)
    parts = min(parts, max(map(len, masks), default=1))
    if parts > 1:
        logger.info("Each batch is split into %d micro-batches, to save memory.", parts)
    return parts

"""What a task is: the encoder, a head, and a handful of methods that say how it trains and is served.

`training/trainer.py` runs a task, and `stored_task.py` stores it.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypedDict, cast

import keras
import tensorflow as tf

from keras_bert.config.bert_config import BertConfig
from keras_bert.errors import InputError
from keras_bert.feeding import ids
from keras_bert.feeding.encoding import ONLY, Encoding, Texts
from keras_bert.feeding.in_memory import Data
from keras_bert.layers import heads
from keras_bert.layers.dropout import dropout
from keras_bert.layers.scorer import Parts
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.settings import constructor_arguments
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.models.stored_task import StoredTask
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import is_truncated, pack_texts
from keras_bert.text.tokenizer import BertTokenizer
from keras_bert.training.objectives import Objective
from keras_bert.training.predictor import Logits
from keras_bert.training.recipe import Plan
from keras_bert.training.trainer import Trainer
from keras_bert.training.training_data import TrainingData


class TaskOptions(TypedDict, total=False):
    """The keywords that every task takes."""

    tokenizer: BertTokenizer | None
    max_seq_length: int | None
    recompute: bool
    dtype: str
    name: str


def _then_build(constructor: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(constructor)
    def construct(self: "BertTask", *args: Any, **kwargs: Any) -> None:
        constructor(self, *args, **kwargs)
        if type(self).__init__ is construct:  # Not a base class's, after which the heads are still to come.
            self.build()

    return construct


class BertTask(Trainer, StoredTask):
    """The encoder with a head. A subclass trains, saves, reloads and exports as the package's own tasks do.

    It defines `call`, `heads` and `objectives`, and may override `read`, `finish` and `serving_signatures`. The
    arguments of its constructor are its stored settings: it keeps each in an attribute of the same name.

    >>> class Length(BertTask):
    ...     def __init__(self, config, **kwargs):
    ...         super().__init__(config, **kwargs)
    ...         self.head = self.output_layer(1, "length")
    ...
    ...     def call(self, inputs, training=False):
    ...         return self.head(self.encoder.pool(inputs, training))
    ...
    ...     def heads(self):
    ...         return {"length": self.head}
    ...
    ...     def objectives(self):
    ...         return kb.Objective(kb.LabelSpace(size=1, kind="regression"))
    >>> model = Length(config, tokenizer=tokenizer)
    >>> model.compile()
    >>> history = model.fit(["a film", "a good film"], [2, 3], verbose=0)

    Args:
        config: A `BertConfig` for a new encoder, or a `BertEncoder` whose weights to share.
        tokenizer: Needed to take text, and kept with the model.
        max_seq_length: The most tokens that are read at once, special ones included. By default all that the model can.
        recompute: See `BertEncoder`.
    """

    DEFAULT_LENGTH: ClassVar[int] = 128  # This and the rate are those of `recipe="original"`.
    LEARNING_RATE: ClassVar[float] = 5e-5
    LEAST_UPDATES: ClassVar[int] = 300  # The automatic recipe adds epochs to reach so many.
    CUTS_TEXT: ClassVar[bool] = True  # Whether what lies past `max_seq_length` is lost.
    USAGE: ClassVar[str] = 'predict(["A text."])'  # A call, for its model card.
    NEEDS_TRAINING: ClassVar[bool] = True  # Whether it is of no use on an encoder that was not trained for it.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not cls.ARCHITECTURE and "call" in vars(cls):
            cls.ARCHITECTURE = cls.__name__
        if "__init__" in vars(cls):
            cls.__init__ = _then_build(cls.__init__)  # type: ignore[method-assign]

    @_then_build
    def __init__(
        self,
        config: BertConfig | BertEncoder,
        tokenizer: BertTokenizer | None = None,
        max_seq_length: int | None = None,
        recompute: bool = False,
        **kwargs: Any,
    ) -> None:
        if isinstance(config, BertEncoder):
            kwargs.setdefault("dtype", config.dtype_policy.name)
        super().__init__(**{"name": "bert_model", **kwargs})
        if isinstance(config, BertEncoder):
            self.encoder = config.with_options(tokenizer or config.tokenizer, recompute or config.recompute)
        else:
            self.encoder = BertEncoder(config, tokenizer, recompute, dtype=self.dtype_policy)
        self.config = self.encoder.config
        limit = self.config.max_position_embeddings
        self._has_open_length = max_seq_length is None and self.CUTS_TEXT
        default_length = limit if self.CUTS_TEXT else min(self.DEFAULT_LENGTH, limit)
        self.max_seq_length = default_length if max_seq_length is None else max_seq_length
        self.warns_of_truncation = self.CUTS_TEXT  # Until it has done so once.
        self.config.check_seq_length(self.max_seq_length)

    # What a task defines.

    def call(self, inputs: Inputs, training: bool = False) -> Logits:
        """From ids to logits, or to a dict of them."""
        raise NotImplementedError(f"{type(self).__name__} must define call().")

    def heads(self) -> Parts:
        """Every layer and variable that the task adds to the encoder, by the name to store it under."""
        raise NotImplementedError(f"{type(self).__name__} must define heads().")

    def objectives(self) -> Objective | dict[str, Objective]:
        """The labels, loss and metrics of what `call` gives: one objective, or a dict with the same keys."""
        raise NotImplementedError(f"{type(self).__name__} must define objectives().")

    def read(self, texts: Texts) -> Inputs:
        """Graph code from one or two vectors of strings to the inputs of `call`."""
        return pack_texts(self.require_tokenizer(), texts, self.max_seq_length, pad_to_longest=True)

    def finish(self, logits: Logits) -> Outputs:
        """Graph code from what `call` gives to what a client gets. By default, what the label spaces decode."""
        objectives = self._current().objectives
        if list(objectives) == [ONLY] and not isinstance(logits, dict):
            return _decoded(objectives[ONLY], logits)
        return {
            f"{output}_{name}": value
            for output, objective in objectives.items()
            for name, value in _decoded(objective, logits[output]).items()
        }

    def serving_signatures(self, options: ExportOptions) -> dict[str, Signature]:
        """The export's signatures by name. Each of the default ones ends in `finish`."""
        return {
            "serving_default": Signature.on_texts(self._serve_texts, "text"),
            "text_pair": Signature.on_texts(self._serve_texts, "text", "text_b"),
            "token_ids": Signature.on_ids(self._serve_ids, self.config.max_position_embeddings, self.ID_RANK),
        }

    def encoding(self) -> Encoding:
        """How examples become ids and targets. A task whose labels belong to tokens gives a subclass."""
        objectives = self._current().objectives
        unlabelled = [name for name, each in objectives.items() if each.whole_batch]
        outputs = {name: each.labels for name, each in objectives.items()}
        return Encoding(self.config, outputs, self.read, self.ID_RANK, unlabelled)

    def _adapt_to(self, x: Any, y: Any) -> None:
        """Lets `fit`, and nothing else, settle what the constructor left open. `y` is None for a dataset."""

    def _check_rows(self, rows: Data, batch_size: int) -> None:
        """Refuses training examples that can teach nothing. They are as `Feeder.rows` gives them."""

    def start_head(self, plan: Plan, training: TrainingData) -> Plan:
        """Lets the automatic recipe set the head from the training examples, and says in the plan what it did."""
        return plan

    def finish_head(self, training: TrainingData) -> None:
        """Has the last word on the head, once training is over."""

    def loss_for(self, training: TrainingData) -> str | None:
        """A loss that suits these examples better than the usual one."""
        return None

    # What a task builds on.

    def output_layer(self, units: int, name: str) -> keras.layers.Dense:
        """A dense layer on vectors of the encoder's width, which starts as the original's do and gives float32."""
        return heads.output_layer(self.config, units, name)

    def drop(self, vectors: tf.Tensor, training: bool) -> tf.Tensor:
        """Dropout at the configuration's rate for heads, from a seed that a run's snapshots keep."""
        return dropout(vectors, self.config.head_dropout, self.encoder.next_seed(training))

    def _serve_ids(self, inputs: Inputs) -> Outputs:
        return self.finish(self(inputs, training=False))

    def _serve_texts(self, texts: Texts) -> Outputs:
        return self._serve_ids(self.read(texts))

    def is_truncated(self, texts: Texts) -> tf.Tensor:
        """Which examples lose tokens in `read`."""
        return is_truncated(self.require_tokenizer(), texts, self.max_seq_length)

    def take_original_length(self) -> None:
        """Reads as far as the original recipe does, unless a length was given."""
        if self._has_open_length and self.max_seq_length == self.config.max_position_embeddings:
            self.max_seq_length = min(self.DEFAULT_LENGTH, self.max_seq_length)

    def enable_lora(self, rank: int, alpha: float | None = None) -> None:
        """Trains small adapters and the head in place of the encoder. See `BertEncoder.enable_lora`."""
        if self.compiled and self.optimizer is not None:
            raise InputError("Call enable_lora() before compile().")
        self.encoder.enable_lora(rank, alpha)
        self._derived = None

    @property
    def tokenizer(self) -> BertTokenizer | None:  # type: ignore[override]
        return self.encoder.tokenizer

    @classmethod
    def setting_names(cls) -> tuple[str, ...]:
        return constructor_arguments(cast(type, cls), BertTask)

    def names_of_outputs(self) -> dict[str, list[str]]:
        spaces = {name: each.labels for name, each in self._current().objectives.items() if each.labels}
        return {
            "label_names" if name == ONLY else f"{name}_label_names": list(space.output_names)
            for name, space in spaces.items()
        }

    def __call__(self, inputs: Inputs, *args: Any, **kwargs: Any) -> Logits:
        return super().__call__(ids.renamed(inputs), *args, **kwargs)

    def build(self, input_shape: object = None) -> None:
        """Runs once the constructor is done. Layers that have no weights yet get them from a call on one token."""
        if not all(layer.built for layer in self.layers):
            token = tf.ones([1] * self.ID_RANK, tf.int32)
            self.call({"input_word_ids": 0 * token, "input_mask": token, "input_type_ids": 0 * token})
        self._current()
        self._digest_when_made = self._head_digest()


def _decoded(objective: Objective, logits: tf.Tensor) -> Outputs:
    logits = tf.cast(logits, tf.float32)
    return objective.labels.decode(logits) if objective.labels else {"logits": logits}

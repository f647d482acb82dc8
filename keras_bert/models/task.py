"""What a task is: the encoder, a head, and a handful of methods that say how it trains and is served."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias, TypedDict, cast

import keras
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_bert.checkpoints.bindings import Binding, Role, bindings_of
from keras_bert.checkpoints.reading import StoredModel
from keras_bert.config.bert_config import BertConfig
from keras_bert.errors import InputError, check_format_version
from keras_bert.feeding import ids
from keras_bert.feeding.batches import Batch, endless_passes
from keras_bert.feeding.class_weights import ClassWeights
from keras_bert.feeding.encoding import ONLY, Encoding, Texts
from keras_bert.feeding.feeder import DEFAULT_BATCH_SIZE, Fed, Feeder, is_in_memory
from keras_bert.feeding.in_memory import Data, as_columns, count_examples, row_sizes
from keras_bert.internals import is_validation_pass
from keras_bert.layers import heads
from keras_bert.layers.dropout import dropout
from keras_bert.layers.packed import TokenBudget
from keras_bert.layers.scorer import Parts
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.pretrained import Pretrained
from keras_bert.models.settings import Settings, are_other_names, as_json, constructor_arguments
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import is_truncated, pack_texts
from keras_bert.text.tokenizer import BertTokenizer
from keras_bert.training import devices, fitting, stock_optimizers, xla
from keras_bert.training import recipe as recipes
from keras_bert.training.callbacks import Callbacks, as_list, to_numbers
from keras_bert.training.objectives import Objective, by_output
from keras_bert.training.optimizer import create_optimizer, follows_fit, prepare_schedule
from keras_bert.training.predictor import Arrays, BatchOutputs, Finish, Logits, Predictor
from keras_bert.training.runner import StepRunner
from keras_bert.training.step import Step
from keras_bert.training.stock_losses import LossSpec
from keras_bert.training.tallies import CompileChoices, Metrics, Scoreboard
from keras_bert.training.truncation import Truncation

logger = logging.getLogger(__name__)

Weights: TypeAlias = ArrayLike | Mapping[str, ArrayLike]  # By output, for a task that has several.

_MOST_MARKERS = 6  # With a token for the space that some tokenizers put before each text.
KERAS_FORMAT_VERSION = 2  # Of a task's configuration in a `.keras` file.
# Methods that a subclass might expect to be called, and what to override in their place.
_NEVER_CALLED = {
    **dict.fromkeys(["compute_loss", "compute_metrics"], "objectives"),
    **dict.fromkeys(["pick_fields", "text_rows", "label_rows", "encode_batch", "encode_labels", "unpack"], "encoding"),
}


class TaskOptions(TypedDict, total=False):
    """The keywords that every task takes."""

    tokenizer: BertTokenizer | None
    max_seq_length: int | None
    recompute: bool
    dtype: str
    name: str


@dataclasses.dataclass(frozen=True)
class _Derived:
    """What is kept until a setting changes. `objectives` may make metrics, which graph code must not."""

    state: object
    objectives: dict[str, Objective]
    predictor: Predictor


def _then_build(constructor: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(constructor)
    def construct(self: "BertTask", *args: Any, **kwargs: Any) -> None:
        constructor(self, *args, **kwargs)
        if type(self).__init__ is construct:  # Not a base class's, after which the heads are still to come.
            self.build()

    return construct


class BertTask(Pretrained):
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
        max_seq_length: The most tokens that are read at once, markers included. By default all that the model can.
        recompute: See `BertEncoder`.
    """

    DEFAULT_LENGTH: ClassVar[int] = 128  # This and the rate are those of `recipe="original"`.
    LEARNING_RATE: ClassVar[float] = recipes.ORIGINAL_RATE
    LEAST_UPDATES: ClassVar[int] = recipes.LEAST_UPDATES
    CUTS_TEXT: ClassVar[bool] = True  # Whether what lies past `max_seq_length` is lost.
    DEFAULT_RECIPE: ClassVar[str] = recipes.AUTO
    NEEDS_TRAINING: ClassVar[bool] = True  # Whether it is of no use on an encoder that was not trained for it.
    PREDICTION_SETTINGS: ClassVar[tuple[str, ...]] = ()  # Those that training does not depend on.
    train_function: StepRunner | None
    test_function: StepRunner | None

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
        self._original_length = min(self.DEFAULT_LENGTH, limit)
        self._has_open_length = max_seq_length is None and self.CUTS_TEXT
        default_length = limit if self.CUTS_TEXT else self._original_length
        self.max_seq_length = default_length if max_seq_length is None else max_seq_length
        self.warns_of_truncation = self.CUTS_TEXT  # Until it has done so once.
        self.config.check_seq_length(self.max_seq_length)
        self.scoreboard, self._compilation = Scoreboard({}, CompileChoices()), xla.Compilation(self.distribute_strategy)
        self._derived: _Derived | None = None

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

    def _check_single_examples(self, rows: Data) -> None:
        """Refuses rows from which batches of one can teach nothing."""

    def start_head(self, rows: Data) -> recipes.HeadStart:
        """Lets the automatic recipe suit the head to the training examples, as `Feeder.rows` gives them."""
        is_new = self.load_report is None or self.load_report.new
        return recipes.HeadStart("a random head" if is_new else "the head as it is")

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

    def _note_truncation(self, texts: Texts) -> None:
        """A token has at least a byte, so short texts need no counting."""
        if self.warns_of_truncation and row_sizes(texts).max(initial=0) + _MOST_MARKERS > self.max_seq_length:
            truncation = Truncation().count(self, texts)
            if truncation.cut:
                truncation.report("The texts", self.max_seq_length)
                self.warns_of_truncation = False

    def _note_truncation_in(self, x: Any) -> None:
        if self.warns_of_truncation and is_in_memory(x) and not ids.has_ids(as_columns(x)):
            self._note_truncation(self.feeder(labelled=False).rows(Data(x)).x)

    def feeder(
        self, batch_size: int | None = None, labelled: bool = True, class_weight: ClassWeights | None = None
    ) -> Feeder:
        replicas = self.distribute_strategy.num_replicas_in_sync
        return Feeder(self.encoding(), replicas, batch_size or DEFAULT_BATCH_SIZE, labelled, class_weight)

    def predictor(self) -> Predictor:
        return self._current().predictor

    def _current(self) -> _Derived:
        state = self.settings(), self.jit_compile, self.run_eagerly
        if self._derived is None or self._derived.state != state:
            self.config.check_seq_length(self.max_seq_length)
            self._derived = _Derived(state, by_output(self.objectives()), Predictor(self, self._compilation))
        return self._derived

    def enable_lora(self, rank: int, alpha: float | None = None) -> None:
        """Trains small adapters and the head in place of the encoder. See `BertEncoder.enable_lora`."""
        if self.compiled and self.optimizer is not None:
            raise InputError("Call enable_lora() before compile().")
        self.encoder.enable_lora(rank, alpha)
        self._derived = None

    @property
    def tokenizer(self) -> BertTokenizer | None:  # type: ignore[override]
        return self.encoder.tokenizer

    def __call__(self, inputs: Inputs, *args: Any, **kwargs: Any) -> Logits:
        return super().__call__(ids.renamed(inputs), *args, **kwargs)

    def build(self, input_shape: object = None) -> None:
        """Runs once the constructor is done. Layers that have no weights yet get them from a call on one token."""
        if not all(layer.built for layer in self.layers):
            token = tf.ones([1] * self.ID_RANK, tf.int32)
            self.call({"input_word_ids": 0 * token, "input_mask": token, "input_type_ids": 0 * token})
        self._current()

    # Keras's methods. `call` takes only ids, since strings cannot enter XLA, so these tokenize for it in `tf.data`.

    def compile(
        self,
        optimizer: str | keras.Optimizer | None = "auto",
        loss: LossSpec | Mapping[str, LossSpec] | None = None,
        metrics: Metrics | Mapping[str, Metrics] | None = None,
        weighted_metrics: Metrics | Mapping[str, Metrics] | None = None,
        gradient_accumulation_steps: int | None = None,
        jit_compile: bool | str = "auto",
        loss_weights: Mapping[str, float] | None = None,
        recipe: str | None = None,
        **kwargs: Any,
    ) -> None:
        """As in Keras, but every argument has a default that suits BERT.

        The default optimizer is the paper's, with its warm-up and decay laid over each call of `fit`. With it,
        `recipe="auto"` chooses the rate, and lets `fit` choose how long to train and how the head starts.
        `recipe="original"` has the paper's rate and length of text, one epoch and a random head. Stock losses and
        metrics get the labels and outputs in the form that they expect.

        Each replica splits its share of a batch into `gradient_accumulation_steps` micro-batches and runs them one
        after another: the same update in less memory. By default their number follows the tokens in a batch.
        `jit_compile="auto"` compiles the step with XLA on a TPU, and on a GPU if the job ends sooner that way.
        """
        recipe = recipe or self.DEFAULT_RECIPE
        if recipe not in (self.DEFAULT_RECIPE, recipes.ORIGINAL):
            raise InputError(f"recipe must be {self.DEFAULT_RECIPE!r} or {recipes.ORIGINAL!r}, but is {recipe!r}.")
        if gradient_accumulation_steps is not None and gradient_accumulation_steps < 1:
            raise InputError(f"gradient_accumulation_steps must be at least 1, but is {gradient_accumulation_steps}.")
        is_auto = recipe == recipes.AUTO
        if not is_auto and self._has_open_length and self.max_seq_length == self.config.max_position_embeddings:
            self.max_seq_length = self._original_length
        self._follows_recipe = is_auto and optimizer == "auto"
        self._chooses_parts = is_auto and gradient_accumulation_steps is None
        for name, instead in _NEVER_CALLED.items():
            if getattr(type(self), name, None) is not getattr(BertTask, name, None):
                raise InputError(f"{name} is never called by this model. Override {instead}() instead.")
        strategy, choices = self.distribute_strategy, CompileChoices(loss, loss_weights, metrics, weighted_metrics)
        with strategy.scope():
            scoreboard = Scoreboard(by_output(self.objectives()), choices)
            if optimizer == "auto":
                original = self.LEARNING_RATE * (20 if self.encoder.lora_rank else 1)
                optimizer = create_optimizer(recipes.learning_rate(self) if is_auto else original, bias_correction=True)
            super().compile(optimizer=optimizer, jit_compile=devices.is_tpu(strategy), **kwargs)
        if self.optimizer is not None:
            stock_optimizers.check_optimizer(self.optimizer, strategy.num_replicas_in_sync)
        if self.run_eagerly and jit_compile is True:
            logger.warning("jit_compile is turned off by run_eagerly.")
        self.jit_compile = False if self.run_eagerly else jit_compile
        self.scoreboard, self._derived = scoreboard, None
        self.gradient_accumulation_steps = gradient_accumulation_steps or 1

    def _refresh_objectives(self, **changes: Any) -> None:
        """Makes a compiled model ask for its `objectives` again, with any `changes` to what `compile` was given."""
        if self.compiled:
            choices = dataclasses.replace(self.scoreboard.choices, **changes)
            with self.distribute_strategy.scope():
                self.scoreboard = Scoreboard(by_output(self.objectives()), choices)
            self.train_function = self.test_function = None

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        own = {**vars(self.scoreboard.choices), "gradient_accumulation_steps": self.gradient_accumulation_steps}
        own["jit_compile"] = self._compilation.requested
        return super().get_compile_config() | keras.saving.serialize_keras_object(own)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.make_train_function()

    @property
    def jit_compile(self) -> bool:
        """Whether steps are compiled. Keras's own property turns itself off on several replicas."""
        return self._compilation.is_on

    @jit_compile.setter
    def jit_compile(self, requested: bool | str) -> None:
        self._compilation.request(requested)

    @property
    def metrics(self) -> list[keras.Metric]:
        return self.scoreboard.metrics

    @property
    def metrics_names(self) -> list[str]:
        return [each.name for each in self.scoreboard.logged if each.listed]

    def reset_metrics(self) -> None:
        self.scoreboard.reset()

    def get_metrics_result(self) -> dict[str, tf.Tensor]:
        return self.scoreboard.results()

    def train_step(self, data: Batch, budget: TokenBudget | None = None) -> None:  # `StepRunner` reads the logs.
        Step(self, self.scoreboard, self.encoding().unpack, self.gradient_accumulation_steps, budget).train(data)

    def test_step(self, data: Batch, budget: TokenBudget | None = None) -> None:
        Step(self, self.scoreboard, self.encoding().unpack, 1, budget).test(data)

    def make_train_function(self, force: bool = False) -> StepRunner:
        if self.optimizer is not None and not self.optimizer.built:
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_variables)
        if force or self.train_function is None:
            self.train_function = self._runner(self.train_step, self.gradient_accumulation_steps, True)
        return self.train_function

    def make_test_function(self, force: bool = False) -> StepRunner:
        if not self.compiled:
            self.compile(optimizer=None)
        if force or self.test_function is None:
            self.test_function = self._runner(self.test_step, 1, False)
        return self.test_function

    def _runner(self, step: Callable[[Batch, TokenBudget | None], None], parts: int, training: bool) -> StepRunner:
        is_one_program = self.distribute_strategy.num_replicas_in_sync == 1 and self.scoreboard.has_static_shapes
        return StepRunner(self, step, self._compilation, parts, is_one_program, training)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        *,
        shuffle: bool = True,
        sample_weight: Weights | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        validation_batch_size: int | None = None,
        class_weight: ClassWeights | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """As in Keras, on text or ids: in lists, arrays, pandas columns, dicts, datasets, a `PyDataset` or a generator.

        Without `epochs`, the automatic recipe chooses them if it can count the examples. Otherwise there is one.

        Weights give a weighted mean: an update's loss is Σ weight · loss / Σ weight over the whole global batch, so
        scaling all the weights changes nothing. (Stock Keras divides by the number of examples.) An example's weight is
        its `sample_weight` times the `class_weight` of its label, which is given by id or by name.
        """
        data, held_out = self._ready_to_train(Data(x, y, sample_weight)), None
        feeder = self.feeder(batch_size, class_weight=class_weight)
        if validation_data is not None:
            held_out = Data(*keras.utils.unpack_x_y_sample_weight(validation_data))
        elif validation_split:
            data, held_out = feeder.hold_out(data, validation_split)
        if feeder.batch_size == 1 and is_in_memory(data.x):
            self._check_single_examples(feeder.rows(data))
        self._note_truncation_in(data.x)
        seed = fitting.seed_for(self)
        if self._follows_recipe:
            data, epochs = self._follow_recipe(feeder, data, epochs, seed if shuffle else None, kwargs)
        epochs = 1 if epochs is None else epochs
        if epochs - kwargs.get("initial_epoch", 0) > 1:
            fitting.refuse_one_pass(x, kwargs.get("steps_per_epoch"), "steps_per_epoch")
            fitting.refuse_one_pass(held_out and held_out.x, kwargs.get("validation_steps"), "validation_steps")

        dataset = fitting.dataset_for(self, feeder, data, seed if shuffle else None)
        if self._chooses_parts and fitting.can_be_sampled(x) and isinstance(dataset, tf.data.Dataset):
            parts = recipes.micro_batches(self, dataset)
            if parts != self.gradient_accumulation_steps:
                self.gradient_accumulation_steps, self.train_function = parts, None
        if held_out is not None:
            scored = fitting.dataset_for(self, self.feeder(validation_batch_size or batch_size), held_out)
            kwargs["validation_data"] = fitting.distributed(self, scored)
        with fitting.planned(self, dataset, x, epochs, self.scoreboard.logged, kwargs) as callbacks:
            kwargs["callbacks"] = callbacks
            history = super().fit(fitting.distributed(self, dataset), epochs=epochs, shuffle=False, **kwargs)
        if not isinstance(x, Fed):
            recipes.warn_if_undertrained(self, {name: each[-1] for name, each in history.history.items()})
        return history

    def _follow_recipe(
        self, feeder: Feeder, data: Data, epochs: int | None, seed: int | None, options: dict[str, Any]
    ) -> tuple[Data, int | None]:
        """Starts the head and settles the rate. Returns what to train on, and for how many epochs."""
        is_open = epochs is None and not options.get("steps_per_epoch")
        if not is_in_memory(data.x):
            steps = int(feeder.dataset(data).cardinality()) if is_open and fitting.can_be_sampled(data.x) else 0
            return data, recipes.epochs(self, steps) if steps > 0 else epochs

        rows = feeder.filled_rows(data)
        head, count = self.start_head(rows), count_examples(rows.x)
        if head.loss and self.scoreboard.choices.loss is None:
            self._refresh_objectives(loss=head.loss)
        schedule = stock_optimizers.inner_optimizer(self.optimizer).schedule
        if schedule and not self.optimizer.built:  # A step that is traced has its rate for good.
            schedule.learning_rate = recipes.learning_rate(self, head)
        rate = schedule.fixed_rate or schedule.learning_rate if schedule else float(self.optimizer.learning_rate)
        steps = math.ceil(count / feeder.batch_size)
        chosen = recipes.epochs(self, steps)
        recipes.report(head, rate, chosen * steps if is_open else None)
        if is_open and seed is not None:  # The same batches as the commands take.
            options["steps_per_epoch"], done = steps, options.get("initial_epoch", 0) * steps
            dataset = feeder.batches_of(rows, endless_passes(count, feeder.batch_size, recipes.order_seed(self), done))
        else:
            dataset = feeder.one_pass(rows, seed)
        return Data(Fed(dataset)), chosen if is_open else epochs

    def _ready_to_train(self, data: Data) -> Data:
        if not self.compiled or self.optimizer is None:
            raise InputError("Call compile() before fit(). It needs no arguments.")
        stock_optimizers.check_trainable(self)
        seen, data = self.feeder().look_at(data)
        if seen is not None:
            self._adapt_to(seen.x, seen.y)
        return data

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        *,
        sample_weight: Weights | None = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        """As in Keras, on the inputs that `fit` takes. Each example counts once, however the batches fall."""
        runner, steps = self.make_test_function(), kwargs.get("steps")
        if not is_validation_pass(kwargs):
            self._note_truncation_in(x)
            x = fitting.distributed(self, fitting.dataset_for(self, self.feeder(batch_size), Data(x, y, sample_weight)))
            steps = steps or fitting.known_steps(x, None, 1)
            callbacks, verbose = as_list(kwargs.get("callbacks")), kwargs.get("verbose", "auto")
            kwargs["callbacks"] = Callbacks(callbacks, self, verbose, epochs=1, steps=steps)
        runner.expect(None, steps or fitting.known_steps(x, None, 1))
        logs = super().evaluate(x, return_dict=True, **kwargs)
        return logs if return_dict else self.scoreboard.as_list(logs)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Weights | None = None,
        class_weight: ClassWeights | None = None,
        return_dict: bool = False,
    ) -> Any:
        data = self._ready_to_train(Data(x, y, sample_weight))
        if follows_fit(self.optimizer):
            prepare_schedule(self.optimizer, None, range(1))
        return self._run_once(self.make_train_function(), self.feeder(class_weight=class_weight), data, return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Weights | None = None, return_dict: bool = False
    ) -> Any:
        return self._run_once(self.make_test_function(), self.feeder(), Data(x, y, sample_weight), return_dict)

    def _run_once(self, runner: StepRunner, feeder: Feeder, data: Data, return_dict: bool) -> Any:
        self.reset_metrics()
        logs = to_numbers(runner.run_batch(self.predictor().encoded(feeder, data).given()))
        return logs if return_dict else self.scoreboard.as_list(logs)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
    ) -> Arrays:
        """Logits, in the order of `x`. Rows in memory are batched by length, so that little padding is computed."""
        self._note_truncation_in(x)
        watchers = keras.callbacks.CallbackList(
            callbacks, add_progbar=verbose != 0, model=self, verbose=verbose, epochs=1, steps=steps
        )
        return fitting.predict(self, x, batch_size, steps, watchers)

    def predict_batches(self, x: Any, batch_size: int | None, finish: Finish | None = None) -> Iterator[BatchOutputs]:
        """The row numbers and the outputs of each batch, for anything that `predict` takes."""
        self._note_truncation_in(x)
        parts = self.predictor().encoded_parts(self.feeder(batch_size, labelled=False), x)
        return self.predictor().batches(parts, batch_size, finish)

    def predict_on_batch(self, x: Any) -> Arrays:
        inputs = self.predictor().encoded(self.feeder(labelled=False), Data(x)).x
        return self.predictor().run(inputs, max(len(inputs["input_mask"]), 1), cut=False)

    # Storing.

    def bindings(self) -> list[Binding]:
        return self.encoder.bindings() + bindings_of(self.heads(), Role.HEAD)

    @classmethod
    def setting_names(cls) -> tuple[str, ...]:
        return constructor_arguments(cast(type, cls), BertTask)

    def settings(self) -> Settings:
        if missing := [name for name in self.setting_names() if not hasattr(self, name)]:
            raise InputError(
                f"{type(self).__name__} takes {missing[0]} but has no attribute of that name, so it cannot be stored."
            )
        return {name: as_json(name, getattr(self, name)) for name in self.setting_names()}

    def training_settings(self) -> Settings:
        """Those that a resumed run must keep."""
        names = [name for name in self.setting_names() if name not in self.PREDICTION_SETTINGS]
        return {name: as_json(name, getattr(self, name)) for name in names}

    def names_of_outputs(self) -> dict[str, list[str]]:
        spaces = {name: each.labels for name, each in self._current().objectives.items() if each.labels}
        return {
            "label_names" if name == ONLY else f"{name}_label_names": list(space.output_names)
            for name, space in spaces.items()
        }

    def served_lengths(self, max_seq_length: int | None) -> tuple[int, int]:
        length = max_seq_length or self.max_seq_length
        return length, length

    @classmethod
    def _adopt_head(cls, stored: StoredModel, given: Settings) -> Settings | None:
        if unknown := [name for name in stored.settings if name not in cls.setting_names()]:
            raise InputError(f"{stored.name} stores the setting {unknown[0]}, which {cls.__name__} does not take.")
        for name, value in given.items():
            if are_other_names(value, known := stored.settings.get(name)):
                raise InputError(
                    f"The heads of {stored.name} were trained with {name}={known}. Leave {name} out, or for new heads "
                    f"call {cls.__name__}(kb.BertEncoder.from_pretrained(source), ...)."
                )
        return stored.settings

    @classmethod
    def _published_length(cls, stored: StoredModel) -> Settings:
        """For a task that cuts text off: a head that Transformers saved reads as far as it does there."""
        if stored.is_ours or not stored.config:
            return {}
        return {"max_seq_length": min(stored.source.max_length() or stored.positions, stored.positions)}

    @classmethod
    def _upgrade_settings(cls, settings: Settings, version: int) -> Settings:
        """Settings from a `.keras` file of an earlier format version, as today's constructor takes them."""
        return settings

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": KERAS_FORMAT_VERSION,
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "config": keras.saving.serialize_keras_object(self.encoder),
            **self.settings(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        settings = dict(config)
        version = settings.pop("format_version", 1)
        check_format_version(version, KERAS_FORMAT_VERSION, "The .keras file")
        encoder = keras.saving.deserialize_keras_object(settings.pop("config"))
        return cls(encoder, **cls._upgrade_settings(settings, version))


def _decoded(objective: Objective, logits: tf.Tensor) -> Outputs:
    logits = tf.cast(logits, tf.float32)
    return objective.labels.decode(logits) if objective.labels else {"logits": logits}

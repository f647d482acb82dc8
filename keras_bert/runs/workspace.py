"""Where a job runs and writes."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any, TypeVar

import keras
import tensorflow as tf

from keras_bert.checkpoints.writing import refuse_existing_model
from keras_bert.errors import InputError
from keras_bert.models.pretrained import Pretrained
from keras_bert.runs import record as run_record
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.output_names import OF_EVALUATION, OF_LABELLING, OF_PREDICTION, RESULTS
from keras_bert.runs.snapshots import saved_steps
from keras_bert.sources.file_names import CONFIG, RUN, WEIGHTS
from keras_bert.sources.source import has_model, resolve
from keras_bert.storage import files, locks
from keras_bert.text.vocabulary import Vocabulary
from keras_bert.training.precision import policy_for
from keras_bert.training.recipe import Plan
from keras_bert.training.strategy import is_chief

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=Pretrained)
T = TypeVar("T")

# All that jobs write beside the model. It holds users' text and local paths.
_OUTPUTS = (*OF_EVALUATION, *OF_PREDICTION, *OF_LABELLING)
_PRIVATE = (RUN, "checkpoints/", "logs/", *_OUTPUTS, ".replacement/", ".*.partial", ".*.lock")


@dataclasses.dataclass(frozen=True)
class Workspace:
    """A job's output folder, devices and precision. `flags` are saved with a run, for the record."""

    output_dir: str
    strategy: tf.distribute.Strategy = dataclasses.field(default_factory=tf.distribute.get_strategy)
    dtype: str | None = None  # By default, what suits the devices.
    random_seed: int = 12345
    flags: dict[str, Any] = dataclasses.field(default_factory=dict)
    _held: dict[str, Any] = dataclasses.field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def is_chief(self) -> bool:
        return is_chief(self.strategy)

    def path(self, name: str) -> str:
        return os.path.join(self.output_dir, name)

    @contextlib.contextmanager
    def locked(self, training: bool = True) -> Iterator[None]:
        """Refuses a second run that would train in this folder. Scoring and predicting may go on beside a run."""
        if files.gfile.exists(self.output_dir) and not files.gfile.isdir(self.output_dir):
            raise InputError(f"--output_dir={self.output_dir} is a file.")
        with contextlib.ExitStack() as stack:
            if training and self.is_chief and "lock" not in self._held:
                if not files.gfile.exists(self.output_dir):
                    stack.callback(_remove_if_empty, self.output_dir)
                self._held["lock"] = stack.enter_context(
                    locks.only_writer(self.path("run"), f"the run in {self.output_dir}")
                )
                stack.callback(self._held.pop, "lock")
            if "record" not in self._held:
                self._held["record"] = run_record.read(self.output_dir)
                stack.callback(self._held.pop, "record")
            yield

    @property
    def record(self) -> run_record.RunRecord | None:
        """The folder's `run.json`. A job reads it once, as it enters `locked`."""
        return self._held["record"] if "record" in self._held else run_record.read(self.output_dir)

    def save_record(self, record: run_record.RunRecord) -> None:
        self._held["record"] = record
        self.keep_private()
        if self.is_chief:
            run_record.write(self.output_dir, record)

    def keep_private(self, *others: str) -> None:
        """Git and `hf upload` both read a folder's `.gitignore`. Lines of the user's own stay."""
        if self.is_chief:
            path = self.path(".gitignore")
            lines = files.read_text(path).splitlines() if files.gfile.exists(path) else []
            if missing := [f"/{name}" for name in (*_PRIVATE, *others) if f"/{name}" not in lines]:
                files.write_text(path, "\n".join([*lines, *missing, ""]))

    def refuse_other_model(self, vocabulary: Vocabulary | None = None) -> None:
        """Training may replace only what its own run saved."""
        if self.record is None:
            advice = "Choose another --output_dir. To start from a model, name it with --init_checkpoint."
            refuse_existing_model(self.output_dir, advice, vocabulary)

    def starting_point(self, spec: ModelSpec, training: bool) -> ModelSpec:
        """A trained model in the output folder takes precedence over `init_checkpoint`, as in the original."""
        if training:
            self.refuse_other_model()
        record = self.record
        is_there = files.gfile.isdir(self.output_dir) and (
            has_model(self.output_dir) or resolve(self.output_dir).tf1_prefix
        )
        has_finished = bool(record and record["finished"])
        was_there = has_finished or (not training and (record or files.gfile.exists(self.path(CONFIG))))
        if was_there and not is_there:
            raise InputError(
                f"{self.output_dir} lacks the {WEIGHTS} or {CONFIG} of its model. Put that back, finish the run, or "
                "choose another --output_dir."
            )
        if not is_there or (training and not has_finished):
            return spec  # An unfinished run is rebuilt as it began, and then takes its checkpoint's weights.
        is_overridden = spec.init_checkpoint not in (None, self.output_dir)
        overridden = f", not --init_checkpoint={spec.init_checkpoint}" if is_overridden else ""
        logger.info("Using the trained model in %s%s.", self.output_dir, overridden)
        return dataclasses.replace(spec, init_checkpoint=self.output_dir, revision=None)

    @contextlib.contextmanager
    def scope(self, training: bool) -> Iterator[str]:
        """Where models are made: seeded, and on the devices. Yields the dtype policy to give them."""
        keras.utils.set_random_seed(self.random_seed)
        began_with = self.recorded("dtype", str) if training and self.dtype in (None, "auto") else None
        with self.strategy.scope():
            yield policy_for(began_with or self.dtype, training, self.strategy)

    def build(self, spec: ModelSpec, cls: type[M], training: bool, **settings: Any) -> M:
        with self.scope(training) as policy:
            return spec.build(cls, dtype=policy, **settings)

    def write_results(self, results: dict[str, float]) -> None:
        """`eval_results.txt`, as the original writes it."""
        self.keep_private()
        if self.is_chief:
            files.write_text(self.path(RESULTS), "".join(f"{key} = {results[key]}\n" for key in sorted(results)))

    def recorded(self, name: str, kind: type[T] | Any) -> T | None:
        """A part of the identity of the run in this folder, or None. A value that is not a `kind` is refused."""
        record = self.record
        value: T | None = record["identity"].get(name) if record else None
        if value is not None:
            files.check_json(value, kind, f"`{name}` in {self.path(RUN)}")
        return value

    def resumed(self, asked: Plan) -> Plan:
        """The flags' plan, with whatever they leave open as the run in this folder began it."""
        stored: dict[str, Any] = {
            field.name: self.recorded(field.name, field.type) for field in dataclasses.fields(Plan)
        }
        if not self.global_step:  # With no checkpoint left, the head is started again.
            stored |= dict.fromkeys(("head_start", "score_unit", "absent_labels"))
        return asked.or_else(Plan(**{name: value for name, value in stored.items() if value is not None}))

    @property
    def global_step(self) -> int:
        record = self.record
        if record and record["finished"]:
            return int(record.get("model_step", record["identity"]["num_train_steps"]))
        return max(saved_steps(self.path("checkpoints")), default=0)


def _remove_if_empty(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)

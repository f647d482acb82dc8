"""What watches a long run: reports of progress, and saving and stopping at the right moments."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Callable

import keras
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.progress import Progress
from keras_bert.runs.history import History
from keras_bert.training.callbacks import TakesTensors, to_numbers
from keras_bert.training.devices import has_accelerator
from keras_bert.training.runner import Logs
from keras_bert.training.strategy import mean_over_workers

logger = logging.getLogger(__name__)

MAX_BAD_STEPS = 10
_LEAST_INTERVAL_ON_A_GPU = 20


class TerminatedError(Exception):
    """The run got a signal, saved a checkpoint and stopped."""

    def __init__(self, cause: signal.Signals, step: int) -> None:
        name = "Ctrl-C" if cause == signal.SIGINT else cause.name
        super().__init__(f"Stopped by {name}, with step {step} saved. Run the same command to resume.")
        self.cause = cause


class StepCallback(TakesTensors):
    """Counts the run's steps, which start where a resumed run left off and may come several at a time.

    Reading the logs waits for the device, so that happens only every `interval` steps, and when something is due.
    """

    def __init__(self, first_step: int, last_step: int) -> None:
        super().__init__()
        self.step = self.previous_step = self._first_step = first_step
        self.last_step = last_step
        self.interval = min(max(last_step // 100, 1), 100)

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        if has_accelerator(model.distribute_strategy):
            self.interval = max(self.interval, _LEAST_INTERVAL_ON_A_GPU)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self.previous_step, self.step = self.step, min(self._first_step + batch + 1, self.last_step)
        self.after_steps(logs)

    def passed_multiple_of(self, interval: int) -> bool:
        return self.step // interval > self.previous_step // interval

    def after_steps(self, logs: Logs) -> None:
        raise NotImplementedError


class Reporter(StepCallback):
    """Logs progress, writes TensorBoard scalars if given a folder, and evaluates now and then.

    It keeps the run's `history`, and stops the run when that is out of patience.
    """

    def __init__(
        self,
        first_step: int,
        last_step: int,
        log_dir: str | None,
        evaluate: Callable[[], dict[str, float]] | None,
        eval_steps: int,
        history: History,
    ) -> None:
        super().__init__(first_step, last_step)
        self._writer = tf.summary.create_file_writer(log_dir) if log_dir else tf.summary.create_noop_writer()
        self._evaluate, self._eval_steps = evaluate, eval_steps
        self._history = history
        self._progress = Progress("Training", last_step, "steps", done=first_step)
        self._since = time.monotonic()

    def after_steps(self, logs: Logs) -> None:
        note = self._progress.note
        is_last = self.step == self.last_step
        is_due = bool(self._history.selection) if is_last else self.passed_multiple_of(self._eval_steps)
        evaluating = self._evaluate and is_due
        if evaluating or self.passed_multiple_of(self.interval) or is_last:
            logs = to_numbers(logs)
            speed = float(self.model.model_metrics.token_count.result()) / (time.monotonic() - self._since)
            self._write(
                "train", logs | {"tokens_per_second": speed, "learning_rate": float(self.model.optimizer.learning_rate)}
            )
            note = f"loss {logs['loss']:.4f}, {speed:,.0f} tokens/s"
            self._history.losses[self.step] = logs["loss"]
            if self._evaluate and evaluating:
                self._record(self._evaluate())
            if not is_last:
                self.model.reset_metrics()
            self._restart_clock()
        elif self.previous_step == self._first_step:  # The first step includes tracing and compiling.
            self._restart_clock()
        self._progress.advance(self.step - self.previous_step, note)

    def _restart_clock(self) -> None:
        self.model.model_metrics.token_count.reset_state()
        self._since = time.monotonic()

    def _record(self, scores: dict[str, float]) -> None:
        if self._history.selection:  # All workers must make the same choice, to the last digit.
            metric = self._history.selection.metric
            scores[metric] = mean_over_workers(self.model.distribute_strategy, scores.get(metric, math.nan))
        self._history.add_scores(self.step, scores)
        self._write("eval", scores)
        logger.info("Step %d: %s", self.step, ", ".join(f"{name} {value:.4f}" for name, value in scores.items()))
        if self._history.is_out_of_patience:
            self.model.stop_training = True

    def _write(self, group: str, values: dict[str, float]) -> None:
        with self._writer.as_default():
            for name, value in values.items():
                tf.summary.scalar(f"{group}/{name}", value, self.step)
        self._writer.flush()


class CheckpointCallback(StepCallback):
    """Saves at intervals, at the end, and on SIGTERM or Ctrl-C, but never weights that have gone bad. A context."""

    def __init__(self, first_step: int, last_step: int, save: Callable[[int], None], save_steps: int) -> None:
        super().__init__(first_step, last_step)
        self._save, self._save_steps = save, save_steps
        self._saved_step, self._bad_steps = first_step, 0
        self._cause: signal.Signals | None = None
        self._restoring = contextlib.ExitStack()

    def __enter__(self) -> "CheckpointCallback":
        if threading.current_thread() is threading.main_thread():
            for each in (signal.SIGTERM, signal.SIGINT):
                self._restoring.callback(signal.signal, each, signal.signal(each, self._on_signal) or signal.SIG_DFL)
        return self

    def __exit__(self, *error: object) -> None:
        self._restoring.close()

    def _on_signal(self, number: int, frame: object) -> None:
        self._cause = signal.Signals(number)
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            logger.warning("Saving, and then stopping. Another Ctrl-C stops at once.")

    def after_steps(self, logs: Logs) -> None:
        # The loss is a running mean, so a NaN stays in it until it is read.
        if self._bad_steps or self.passed_multiple_of(self.interval):
            self._check_loss(float(logs["loss"]))
        stopping = mean_over_workers(self.model.distribute_strategy, float(bool(self._cause))) > 0
        due = stopping or self.passed_multiple_of(self._save_steps) or self.step == self.last_step
        if self._bad_steps >= MAX_BAD_STEPS or (due and not self._weights_are_finite()):
            kept = f"The checkpoint of step {self._saved_step} is kept" if self._saved_step else "Nothing was saved"
            raise InputError(
                f"The loss or the weights are NaN at step {self.step}. {kept}. "
                "Try a lower --learning_rate, a longer warm-up or --dtype=float32"
                + (", in another --output_dir with this one as --init_checkpoint." if self._saved_step else ".")
            )
        if due:
            self._save(self.step)
            self._saved_step = self.step
        if stopping and (self.step < self.last_step or self._cause == signal.SIGINT):
            raise TerminatedError(self._cause or signal.SIGTERM, self.step)

    def _check_loss(self, loss: float) -> None:
        if math.isfinite(loss):
            self._bad_steps = 0
        else:  # Under loss scaling this may pass.
            self._bad_steps += 1
            self.model.reset_metrics()

    def _weights_are_finite(self) -> bool:
        return all(tf.reduce_all(tf.math.is_finite(weight)) for weight in self.model.trainable_weights)

"""One pre-training run on one thread. It leaves a model folder, and the held-out loss against CPU time beside it."""

import dataclasses
import json
import pathlib
import sys
import time
from typing import Any, TypedDict

import keras
import tensorflow as tf

import keras_bert as kb
from keras_bert.corpus.dataset import Shards
from keras_bert.training.recipe import Plan
from keras_bert.workflows.fast_recipe import FastRecipe
from keras_bert.workflows.pretraining import PretrainingJob, start_weights

BATCH_TOKENS = 2048


class Point(TypedDict):
    step: int
    seconds: float
    loss: float
    accuracy: float


@dataclasses.dataclass(frozen=True)
class Trial:
    """With a `rate` it follows the original recipe, and otherwise the fast one with any `changes`."""

    steps: int
    corpus: str = "wikipedia"
    length: int = 64
    size: str = "tiny"
    blocks: int | None = None  # In place of the size's own.
    rate: float | None = None
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)
    next_sentence: bool = True
    left_to_right: bool = False

    def shards(self, folder: pathlib.Path) -> tuple[str, str]:
        return f"{folder}/{self.corpus}/train_{self.length}@8", f"{folder}/{self.corpus}/held_out_{self.length}"


class Curve(keras.callbacks.Callback):
    """Counts all CPU time since it was made, apart from its own scoring."""

    def __init__(self, held_out: Shards) -> None:
        super().__init__()
        self.points: list[Point] = []
        self._held_out, self._seconds, self._since = held_out, 0.0, time.process_time()

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        self._seconds += time.process_time() - self._since
        scores = self.model.evaluate(self._held_out.evaluation_batches(128), verbose=0, return_dict=True)
        step, loss, accuracy = int(self.model.optimizer.iterations), "masked_lm_loss", "masked_lm_accuracy"
        self.points.append(Point(step=step, seconds=self._seconds, loss=scores[loss], accuracy=scores[accuracy]))
        self._since = time.process_time()


def run(trial: Trial, data_folder: pathlib.Path, output_dir: pathlib.Path) -> None:
    train_file, held_out_file = trial.shards(data_folder)
    train = Shards(train_file)
    assert train.vocabulary
    config = kb.BertConfig.preset(trial.size, vocab_size=len(train.vocabulary), causal=trial.left_to_right)
    config = config.replace(num_hidden_layers=trial.blocks or config.num_hidden_layers)
    job = PretrainingJob(train_file)
    plan = Plan(learning_rate=trial.rate, num_train_steps=trial.steps, num_warmup_steps=trial.steps // 10)
    if trial.rate is None:
        job, plan = dataclasses.replace(FastRecipe.for_model(config, trial.steps), **trial.changes).apply(job, plan)

    keras.utils.set_random_seed(0)
    model = kb.BertPretrainer(config, kb.BertTokenizer(train.vocabulary), trial.next_sentence, job.dropout)
    model.compile(plan.create_optimizer(model))
    curve = Curve(Shards(held_out_file, held_out=True))
    start_weights(model, job, train, seed=0)
    masking = train.masking_rule(**job.masking_changes) if job.masking_changes else None
    batches = train.training_batches(BATCH_TOKENS // trial.length, 0, masking=masking)
    epochs = 10 if trial.steps > 1000 else 2
    model.fit(batches, steps_per_epoch=trial.steps // epochs, epochs=epochs, verbose=0, callbacks=[curve])
    model.save_pretrained(output_dir, overwrite=True)
    (output_dir / "curve.json").write_text(json.dumps(curve.points))


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    run(Trial(**json.loads(sys.argv[1])), *map(pathlib.Path, sys.argv[2:]))

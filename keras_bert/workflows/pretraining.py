"""Pre-training on shards."""

import dataclasses
import hashlib
import logging
import os
from typing import Any

import numpy as np

from keras_bert.corpus.dataset import Shards
from keras_bert.corpus.masking import MaskingRule
from keras_bert.errors import InputError
from keras_bert.models.pretrainer import BertPretrainer
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.run import Run, RunOptions
from keras_bert.runs.workspace import Workspace
from keras_bert.storage import files
from keras_bert.training.recipe import ORIGINAL, Plan

logger = logging.getLogger(__name__)

_ORIGINAL_PLAN = Plan(ORIGINAL, 5e-5, num_train_steps=100_000, num_warmup_steps=10_000, gradient_accumulation_steps=1)


@dataclasses.dataclass(frozen=True)
class PretrainingJob:
    """What to do with which shards. Lengths are read from the shards; if given, they are checked against them."""

    input_file: str
    eval_file: str | None = None
    do_train: bool = True
    do_eval: bool = False
    eval_batch_size: int = 8
    max_eval_steps: int = 100
    max_seq_length: int | None = None
    max_predictions_per_seq: int | None = None
    next_sentence: bool | None = None
    left_to_right: bool = False
    dynamic_masking: bool = False
    masking_changes: dict[str, Any] = dataclasses.field(default_factory=dict)  # Any of these masks afresh too.
    dropout: bool = True
    local_start: bool = False  # These three are the parts of `BertPretrainer.start_weights`.
    word_vector_start: bool = False
    frequency_start: bool = False

    @property
    def starts(self) -> list[str]:
        return [name for name in ("local_start", "word_vector_start", "frequency_start") if getattr(self, name)]


def pretrain(
    job: PretrainingJob, origin: ModelSpec, workspace: Workspace, plan: Plan, options: RunOptions
) -> dict[str, float]:
    """Trains and evaluates as `job` says, and returns the evaluation's results."""
    if not job.do_train and not job.do_eval:
        raise InputError("There is nothing to do. Pass --do_train, --do_eval or both.")
    if job.starts and origin.init_checkpoint:
        raise InputError(f"--{job.starts[0]} is for a new model, and would spoil the weights of --init_checkpoint.")
    shards = Shards(job.input_file, held_out=not job.do_train)
    is_scored = job.eval_file or (job.do_train and job.do_eval)
    held_out = Shards(job.eval_file or job.input_file, held_out=True) if is_scored else shards
    for name in ("max_seq_length", "max_predictions_per_seq"):
        if (given := getattr(job, name)) not in (None, stored := getattr(shards.shape, name)):
            raise InputError(f"--{name} is {given}, but the records of {job.input_file} have {stored}. Leave it out.")
    if job.next_sentence and not shards.has_pairs:
        raise InputError(f"--next_sentence needs pairs, but {job.input_file} has single segments.")

    with workspace.locked(job.do_train), shards.naming_damage(), held_out.naming_damage():
        spec = workspace.starting_point(origin, job.do_train)
        model = _build(job, spec, workspace, shards, held_out)

        def evaluate() -> dict[str, float]:
            batches = held_out.evaluation_batches(job.eval_batch_size).take(job.max_eval_steps or -1)
            return dict(model.evaluate(batches, verbose=0, return_dict=True))

        if job.do_train:
            masking = shards.masking_rule(**job.masking_changes) if job.dynamic_masking or job.masking_changes else None
            identity = {"data": _described(shards), "start": job.starts, "dropout": job.dropout}
            identity["dynamic_masking"] = masking and dataclasses.asdict(masking)
            if job.starts and not spec.init_checkpoint and not workspace.global_step:
                start_weights(model, job, shards, workspace.random_seed)
            with Run(
                model, origin, workspace, options, identity, evaluate if job.eval_file else None, extendable=True
            ) as run:
                _train(run, plan.or_else(_ORIGINAL_PLAN), shards, masking)
        if not job.do_eval:
            return {}
        results = evaluate() | {"global_step": workspace.global_step}
        workspace.write_results(results)
        return results


def _described(shards: Shards) -> str:
    """By names and sizes, without the folder, so that the data may move."""
    listing = [(os.path.basename(path), files.gfile.stat(path).length) for path in shards.paths]
    digest = hashlib.sha256(repr(listing).encode()).hexdigest()[:12]
    return f"{len(listing)} input file(s) from {listing[0][0]}, digest {digest}"


def _train(run: Run, plan: Plan, shards: Shards, masking: MaskingRule | None) -> None:
    batch_size, seed = run.options.train_batch_size, run.workspace.random_seed

    def counts_of_records(step: int) -> dict[str, Any]:
        """They spare a resumed run from reading the shards before its own."""
        shards.locate(step * batch_size, seed)
        return {
            "counts": {index: shards.counts[path] for index, path in enumerate(shards.paths) if path in shards.counts}
        }

    assert plan.num_train_steps and plan.num_warmup_steps is not None
    if plan.num_warmup_steps >= plan.num_train_steps:
        logger.warning("The run ends within its %d --num_warmup_steps, so the rate never peaks.", plan.num_warmup_steps)
    run.data_state = counts_of_records
    run.compile(plan)
    if (step := run.start(plan)) < plan.num_train_steps:
        if step_of_phase := step - run.record["phase_start"]:
            shards.counts |= {
                shards.paths[int(index)]: count for index, count in run.restored_data_state["counts"].items()
            }
        batches = shards.training_batches(batch_size, seed, step_of_phase, masking)
        run.task.fit(batches, steps_per_epoch=plan.num_train_steps - step, callbacks=[run], verbose=0)
    run.finish()


def _build(
    job: PretrainingJob, spec: ModelSpec, workspace: Workspace, shards: Shards, held_out: Shards
) -> BertPretrainer:
    shards.vocabulary = spec.vocabulary(shards.vocabulary, f"the shards {job.input_file}")
    if shards.vocabulary and held_out.vocabulary not in (None, shards.vocabulary):
        raise InputError(
            f"--eval_file has another vocabulary ({held_out.vocabulary}) than training ({shards.vocabulary})."
        )
    model = workspace.build(
        spec,
        BertPretrainer,
        job.do_train,
        vocabulary=shards.vocabulary,
        causal=job.left_to_right,
        max_seq_length=shards.shape.max_seq_length,
        next_sentence=job.next_sentence if shards.has_pairs else False,
        use_dropout=job.dropout,
    )
    for each in {shards, held_out}:
        _check_fit(each, model)
    return model


def start_weights(model: BertPretrainer, job: PretrainingJob, shards: Shards, seed: int) -> None:
    """Counts words in a shuffled stream, since other programs' shards may hold one document after another."""
    batches = shards.training_batches(1024, seed)
    model.start_weights(batches, job.local_start, job.word_vector_start, job.frequency_start)


def _check_fit(shards: Shards, model: BertPretrainer) -> None:
    """A GPU or TPU reads past the end of an embedding table without complaint, so look before the first step."""
    config, length = model.config, shards.shape.max_seq_length
    if length > config.max_position_embeddings:
        raise InputError(
            f"{shards.paths[0]} has length {length}, but the model reads {config.max_position_embeddings}."
        )
    sample = next(iter(shards.evaluation_batches(256)))
    if (highest := np.max(sample["input_ids"])) >= config.vocab_size:
        raise InputError(
            f"{shards.paths[0]} holds the id {highest}, but the model's vocab_size is {config.vocab_size}."
        )

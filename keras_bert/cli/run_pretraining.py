"""Pre-train on shards, from scratch or from a model. Run the same command again to resume."""

import dataclasses

from keras_bert.cli import console, flags
from keras_bert.corpus.masking import MaskingRule
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.workflows.pretraining import PretrainingJob, pretrain


def define(f: flags.Flags) -> None:
    flags.training(f)
    flags.stages(f, "train", "eval")
    f.text("input_file", "The shards: globs, folders or name@N, separated by commas.", required=True)
    f.text("eval_file", "Held-out shards, scored at each checkpoint. Without it, --do_eval reads --input_file.")
    f.whole("max_predictions_per_seq", "Read from the shards; if given, checked against them.")
    f.whole("num_train_steps", "Updates in all.", 100_000)
    f.whole("num_warmup_steps", "Updates in which the rate rises.", 10_000, 0)
    f.whole("max_eval_steps", "The most batches in an evaluation. 0 reads them all.", 100, 0)
    f.switch("next_sentence", "Train the next-sentence task. By default, if the shards have pairs.", None)
    f.switch("left_to_right", "Predict each next token under causal attention, in place of the two tasks.")
    f.switch("dynamic_masking", "Draw fresh masks for each batch. Any of the masking flags implies it.")
    flags.masking(f)


def run(f: flags.Flags) -> None:
    changes = {field.name: getattr(f, field.name) for field in dataclasses.fields(MaskingRule) if f.given(field.name)}
    job = f.fill(PretrainingJob, masking_changes=changes)
    console.print_results(pretrain(job, f.fill(ModelSpec), flags.read_workspace(f), flags.read_training(f)))

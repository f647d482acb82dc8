"""Pre-train on shards, from scratch or from a model. Run the same command again to resume."""

import dataclasses
import logging

from keras_bert.cli import console, flags
from keras_bert.corpus.masking import MaskingRule
from keras_bert.errors import InputError
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.training.recipe import Plan
from keras_bert.workflows.fast_recipe import RECIPES, FastRecipe
from keras_bert.workflows.pretraining import PretrainingJob, pretrain

logger = logging.getLogger(__name__)


def define(f: flags.Flags) -> None:
    flags.training(f)
    flags.stages(f, "train", "eval", batch_size=8)
    f.text("input_file", "The shards: globs, folders or name@N, separated by commas.", required=True)
    f.text("eval_file", "Held-out shards, scored at each checkpoint. Without it, --do_eval reads --input_file.")
    f.whole("max_predictions_per_seq", "Read from the shards; if given, checked against them.")
    f.whole("num_train_steps", "Updates in all.", 100_000)
    f.whole("num_warmup_steps", "Updates in which the rate rises: 10,000, or as the recipe has it.", low=0)
    f.whole("max_eval_steps", "The most batches in an evaluation. 0 reads them all.", 100, 0)
    f.switch("next_sentence", "Train the next-sentence task. By default, if the shards have pairs.", None)
    f.switch("left_to_right", "Predict each next token under causal attention, in place of the two tasks.")
    f.switch("dynamic_masking", "Draw fresh masks for each batch. Any of the masking flags implies it.")
    flags.masking(f)
    f.choice("recipe", "fast sets the starting weights, optimizer, rate, masks and dropout.", RECIPES, "original")
    f.switch("dropout", "Pre-train with dropout. The saved model has it for fine-tuning either way.", True)
    f.switch("local_start", "Start each attention head looking at one neighbouring token.")
    f.switch("word_vector_start", "Start the word embeddings from counts of neighbouring words in the shards.")
    f.switch("frequency_start", "Start the decoder's bias at each word's log frequency.")


def run(f: flags.Flags) -> None:
    spec, workspace = f.fill(ModelSpec), flags.read_workspace(f)
    changes = {field.name: getattr(f, field.name) for field in dataclasses.fields(MaskingRule) if f.given(field.name)}
    job, plan = f.fill(PretrainingJob, masking_changes=changes), workspace.resumed(f.fill(Plan, recipe=None))
    if f.recipe == "fast" and f.do_train:
        job, plan = _fast_recipe(f, spec, plan).apply(job, plan)
    console.print_results(pretrain(job, spec, workspace, plan, flags.read_training(f)))


def _fast_recipe(f: flags.Flags, spec: ModelSpec, plan: Plan) -> FastRecipe:
    """A flag that is given prevails over the recipe."""
    if f.given("dynamic_masking") and not f.dynamic_masking:
        raise InputError("The fast recipe draws its masks afresh. Leave --nodynamic_masking out.")
    recipe = FastRecipe.for_model(spec.config(None), f.num_train_steps)
    if spec.init_checkpoint:
        if not f.given("learning_rate"):
            raise InputError("The fast recipe's rate is for a new model. With --init_checkpoint, give --learning_rate.")
        recipe = dataclasses.replace(recipe, local_start=False, word_vector_start=False, frequency_start=False)
    settings = {field.name: getattr(f, field.name) for field in dataclasses.fields(recipe) if f.given(field.name)}
    # A run keeps what it began with, if it is given more steps or the recipe has changed since.
    settings |= {
        name: value for name in ("num_warmup_steps", "learning_rate") if (value := getattr(plan, name)) is not None
    }
    recipe = dataclasses.replace(recipe, **settings)
    logger.info("The fast recipe: %s", " ".join(f"--{name}={value}" for name, value in vars(recipe).items()))
    return recipe

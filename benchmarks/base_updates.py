"""Takes 30 updates of BERT-base by the fast recipe, and times the optimizer's part of one."""

import statistics
import time

import keras
import tensorflow as tf

import keras_bert as kb
from benchmarks.common import data_path
from benchmarks.protocol import BASE
from keras_bert.corpus.dataset import Shards
from keras_bert.workflows.fast_recipe import FastRecipe

STEPS, BATCH_SIZE = 30, 2


def main() -> None:
    keras.utils.set_random_seed(0)
    tokenizer, config = kb.BertTokenizer.from_pretrained(BASE), kb.BertConfig.preset("base")
    shards, recipe = Shards(data_path("expected/original_format.tfrecord")), FastRecipe.for_model(config, STEPS)
    model = kb.BertPretrainer(config, tokenizer, use_dropout=recipe.dropout)
    model.start_weights(shards.evaluation_batches(512))
    schedule = recipe.learning_rate, STEPS, recipe.num_warmup_steps
    model.compile(kb.create_optimizer(*schedule, recipe.optimizer, decay_proportion=recipe.decay_proportion))
    losses, seconds = [], []
    for batch in shards.training_batches(BATCH_SIZE, seed=0).take(STEPS):
        started = time.process_time()
        losses.append(model.train_on_batch(batch, return_dict=True)["masked_lm_loss"])
        seconds.append(time.process_time() - started)
    print("Losses:", " ".join(f"{loss:.2f}" for loss in losses))

    gradients = [tf.random.normal(variable.shape) for variable in model.trainable_variables]
    update = tf.function(lambda gradients: model.optimizer.apply(gradients, model.trainable_variables))
    update(gradients)
    started = time.process_time()
    update(gradients)
    optimizer_seconds, step_seconds = time.process_time() - started, statistics.median(seconds)
    print(f"CPU seconds: {step_seconds:.1f} for a step of {BATCH_SIZE} × 128 tokens, {optimizer_seconds:.1f} for Muon.")


if __name__ == "__main__":
    main()

"""Train a linear probe on each frozen layer for a CoNLL file, and plot the scores by layer."""

from keras_bert.cli import flags
from keras_bert.models.encoder import BertEncoder
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.tasks.conll import read_conll
from keras_bert.training.precision import policy_for
from keras_bert.workflows.probing import probe_layers


def define(f: flags.Flags) -> None:
    flags.source(f, required=True)
    flags.dtype(f)
    flags.overwrite(f)
    f.text("train_file", "The CoNLL file to fit the probes on.", required=True)
    f.text("eval_file", "The CoNLL file to score them on.", required=True)
    f.text("output_dir", "Where probe.json and probe.png go.", required=True)
    f.text("tag_columns", "The columns to probe, separated by commas. They count from 0, and -1 is the last.", "-1")
    f.whole("max_train_words", "Fit on the sentences that hold this many words, from the start of the file.", 50_000)
    f.whole("batch_size", "Sentences in one batch.", 32)


def run(f: flags.Flags) -> None:
    columns = {
        f"column {column}": (read_conll(f.train_file, column), read_conll(f.eval_file, column))
        for column in flags.whole_numbers("tag_columns", f.tag_columns or "-1")
    }
    encoder = f.fill(ModelSpec).build(BertEncoder, dtype=policy_for(f.dtype, training=False))
    for name, scores in probe_layers(
        encoder, columns, f.output_dir, f.max_train_words, f.batch_size, f.overwrite
    ).items():
        print(f"{name}: {' '.join(f'{score:.4f}' for score in scores)}")

"""Train a linear probe on each frozen layer for tagged text, and plot the scores by layer."""

from keras_bert.cli import flags
from keras_bert.datafiles.columns import Columns
from keras_bert.datafiles.conll import TaggedText
from keras_bert.datafiles.tagger_files import FORMATS, read_tagged
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.tagger import BertTagger
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.training.precision import policy_for
from keras_bert.workflows.probing import probe_layers


def define(f: flags.Flags) -> None:
    flags.source(f, required=True)
    flags.dtype(f)
    flags.overwrite(f)
    f.text("train_file", "The tagged text to fit the probes on, as for run_tagger.", required=True)
    f.text("eval_file", "The tagged text to score them on.", required=True)
    f.text("output_dir", "Where probe.json and probe.png go.", required=True)
    f.text(
        "tag_columns",
        "CoNLL's columns to probe, from 0, separated by commas. By default the one that run_tagger reads.",
    )
    f.choice("input_format", "As for run_tagger.", FORMATS, "auto")
    f.text("text_column", "The column of the text, in a table of texts and spans.")
    flags.sheet(f)
    f.whole("max_train_words", "Fit on the sentences that hold this many words, from the start of the file.", 50_000)
    f.whole("batch_size", "Sentences in one batch.", 32)


def run(f: flags.Flags) -> None:
    encoder = f.fill(ModelSpec).build(BertEncoder, dtype=policy_for(f.dtype, training=False))
    tagger = BertTagger(encoder, num_labels=1)

    def read(path: str, column: int | None) -> TaggedText:
        return tagger.words_of(read_tagged(path, f.fill(Columns), column, f.input_format))

    given: list[int | None] = [*flags.whole_numbers("tag_columns", f.tag_columns)]
    columns = {
        "tags" if column is None else f"column {column}": (read(f.train_file, column), read(f.eval_file, column))
        for column in given or [None]
    }
    for name, scores in probe_layers(
        encoder, columns, f.output_dir, f.max_train_words, f.batch_size, f.overwrite
    ).items():
        print(f"{name}: {' '.join(f'{score:.4f}' for score in scores)}")

"""Write an encoder's vectors for a table or for lines of `text` or `text ||| text`, as JSON Lines or NumPy arrays."""

from keras_bert.cli import flags
from keras_bert.datafiles.columns import Columns
from keras_bert.errors import InputError
from keras_bert.models.embedder import BertEmbedder
from keras_bert.models.encoder import BertEncoder
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.training.precision import policy_for
from keras_bert.workflows.features import POOLINGS, extract_embeddings, extract_features


def define(f: flags.Flags) -> None:
    flags.source(f, required=True)
    flags.max_seq_length(f)
    flags.dtype(f)
    flags.overwrite(f)
    flags.text_columns(f)
    f.text("input_file", "A table, or one text or pair on each line.", required=True)
    f.text("output_file", "Its ending chooses the format: .jsonl, .npy or .npz.", required=True)
    f.text("layers", "Blocks, separated by commas. 0 is the first and -1 the last. By default the last four.")
    f.choice(
        "pooling",
        "One vector for each line and layer, in place of one for each token. model is a sentence embedder's own vector "
        "for each line, and the default for a .npy file with no --layers.",
        (*POOLINGS, "model"),
        "none",
    )
    f.text("prompt_name", "With --pooling=model: the stored prompt to put before each line, such as query.")
    f.whole("dimensions", "With --pooling=model: keep only the first numbers of each vector.")
    f.whole("batch_size", "Lines in one batch.", 32)
    f.switch("use_one_hot_embeddings", flags.IGNORED)
    f.switch("use_tpu", flags.IGNORED)
    f.text("master", flags.IGNORED)
    f.whole("num_tpu_cores", flags.IGNORED)


def run(f: flags.Flags) -> None:
    is_left_to_model = f.output_file.endswith(".npy") and not f.given("pooling") and not f.layers
    if f.pooling == "model" or is_left_to_model:
        _embed(f)
    else:
        _extract(f)
    print(f"Wrote {f.output_file}.")


def _embed(f: flags.Flags) -> None:
    if f.layers:
        raise InputError("--pooling=model reads the last block. Leave --layers out.")
    dtype = policy_for(f.dtype, training=False)
    model = f.fill(ModelSpec).build(BertEmbedder, dtype=dtype, max_seq_length=f.max_seq_length)
    extract_embeddings(model, f.input_file, f.output_file, f.prompt_name, f.dimensions, f.overwrite, f.fill(Columns))


def _extract(f: flags.Flags) -> None:
    if f.prompt_name or f.dimensions:
        raise InputError("--prompt_name and --dimensions need --pooling=model.")
    layers = flags.whole_numbers("layers", f.layers)
    encoder = f.fill(ModelSpec).build(BertEncoder, dtype=policy_for(f.dtype, training=False))
    layers = layers or [-1, -2, -3, -4][: encoder.config.num_hidden_layers]
    length = f.max_seq_length or min(128, encoder.config.max_position_embeddings)
    extract_features(
        encoder, f.input_file, f.output_file, layers, f.pooling, length, f.batch_size, f.overwrite, f.fill(Columns)
    )

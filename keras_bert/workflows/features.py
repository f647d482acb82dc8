"""The feature-based approach: a frozen encoder's vectors for lines of text."""

import contextlib
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import numpy as np
import tensorflow as tf

from keras_bert.datafiles.columns import Columns
from keras_bert.datafiles.examples import TextColumns, open_texts
from keras_bert.datafiles.tables.table import in_parts
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.layers.pooling import max_over_tokens, mean_over_tokens
from keras_bert.models.embedder import BertEmbedder
from keras_bert.models.encoder import BertEncoder
from keras_bert.progress import Progress
from keras_bert.storage import files
from keras_bert.text.packing import Inputs, id_specs
from keras_bert.text.preprocessor import is_truncated, pack_texts
from keras_bert.text.strings import to_strings
from keras_bert.training.truncation import Truncation
from keras_bert.workflows.searching import write_vectors

POOLINGS = ("none", "cls", "mean", "max")
_OUTPUT_SUFFIXES = (".npy", ".npz", ".jsonl", ".ndjson", ".json", ".txt", ".out", "")
Vectors = tuple[np.ndarray, np.ndarray]  # Token ids, and vectors of [tokens, layers, hidden]. Pooling leaves one token.


def layer_outputs(encoder: BertEncoder, layers: Sequence[int]) -> Callable[[Inputs], list[tf.Tensor]]:
    """A function to the float32 outputs of some blocks. Later blocks are not run."""
    count = encoder.config.num_hidden_layers
    if not layers or any(not -count <= layer < count for layer in layers):
        raise InputError(
            f"--layers is {list(layers)}, but this encoder's run from 0 to {count - 1}, or -{count} to -1."
        )

    def run(inputs: Inputs) -> list[tf.Tensor]:
        states = encoder(inputs, training=False, output_hidden_states=True)["encoder_outputs"]
        return [tf.cast(states[layer], tf.float32) for layer in layers]

    return tf.function(run, input_signature=[id_specs()], autograph=False)


def extract_features(
    encoder: BertEncoder,
    input_file: str,
    output_file: str,
    layers: Sequence[int],
    pooling: str,
    max_seq_length: int,
    batch_size: int,
    overwrite: bool,
    columns: Columns,
) -> None:
    """Reads a table, or lines of `text` or `text ||| text`. Writes .npz or .npy by name, and else JSON Lines."""
    files.refuse_existing(output_file, overwrite)
    if os.path.splitext(output_file)[1] not in _OUTPUT_SUFFIXES:
        raise InputError(f"--output_file must end in .jsonl, .npy or .npz, which {output_file} does not.")
    if encoder.tokenizer is None:
        raise InputError("The model has no vocabulary. Name one with --vocab_file.")
    if output_file.endswith(".npy") and pooling == "none":
        raise InputError("Lines differ in length, so a .npy file needs --pooling. Write a .npz to keep every token.")
    if max_seq_length > encoder.config.max_position_embeddings:
        raise InputError(
            f"--max_seq_length is {max_seq_length}, but the model reads {encoder.config.max_position_embeddings}."
        )
    source = open_texts(input_file, columns, may_have_header=False)
    rows = _rows(encoder, source, layers, pooling, max_seq_length, batch_size)
    with files.atomic_stream(output_file) as file:
        if output_file.endswith((".npz", ".npy")):
            shape = len(layers), encoder.config.hidden_size
            _write_arrays(file, rows, layers, shape, pooling, archive=output_file.endswith(".npz"))
        else:
            tokens = encoder.tokenizer.vocabulary.tokens
            for index, (ids, vectors) in enumerate(rows):
                names = [tokens[each] for each in ids] if pooling == "none" else [f"[{pooling.upper()}]"]
                file.write(_json_line(index, names, layers, vectors).encode())


def extract_embeddings(
    embedder: BertEmbedder,
    input_file: str,
    output_file: str,
    prompt_name: str | None,
    dimensions: int | None,
    overwrite: bool,
    columns: Columns,
) -> None:
    """Writes each text's vector, by the model's own pooling, to a .npy file of [lines, dimensions]."""
    files.refuse_existing(output_file, overwrite)
    if not output_file.endswith(".npy"):
        raise InputError(f"--pooling=model writes a .npy file, but --output_file is {output_file}.")
    embedder.warns_of_truncation = False  # It is counted for the whole file.
    embedder.truncate_dim = embedder.embed([], prompt_name, dimensions=dimensions).shape[1]  # That checks both flags.
    source = open_texts(input_file, columns, may_have_header=False)
    if len(next(source.parts())) > 1:
        raise InputError(f"{input_file} has pairs, but --pooling=model takes one text. Give --text_column.")
    write_vectors(embedder, source, embedder.prompt_to_embed(prompt_name), output_file)


def _pairs(source: Unlabelled[TextColumns]) -> Iterator[tuple[str, ...]]:
    """The second text may be empty."""
    for part in source.parts():
        for first, *second in zip(*part, strict=True):
            if source.file.is_raw_text:
                first, *second = first.rsplit(" ||| ", 1)
            yield first, "".join(second)


def _rows(
    encoder: BertEncoder, source: Unlabelled[TextColumns], layers: Sequence[int], pooling: str, length: int, size: int
) -> Iterator[Vectors]:
    tokenizer, run = encoder.tokenizer, layer_outputs(encoder, layers)
    assert tokenizer is not None

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)] * 2, autograph=False)
    def encode(*texts: tf.Tensor) -> tuple[Inputs, tf.Tensor, tf.Tensor]:
        inputs = pack_texts(tokenizer, texts, length, pad_to_longest=True)
        states, mask = run(inputs), inputs["input_mask"]
        pool = {
            "none": lambda state: state,
            "cls": lambda state: state[:, :1],
            "mean": lambda state: mean_over_tokens(state, mask)[:, None],
            "max": lambda state: max_over_tokens(state, mask)[:, None],
        }[pooling]
        return inputs, tf.stack([pool(state) for state in states], 2), is_truncated(tokenizer, texts, length)

    progress, truncation = Progress("Extracting", source.count, "texts"), Truncation()
    for batch in in_parts(_pairs(source), size):
        inputs, vectors, cut = tf.nest.map_structure(np.asarray, encode(*map(to_strings, zip(*batch, strict=True))))
        for ids, mask, row in zip(inputs["input_word_ids"], inputs["input_mask"], vectors, strict=True):
            yield ids[: mask.sum()], row[: mask.sum()]
        truncation.add(cut)
        progress.advance(len(batch))
    truncation.report(source.name, length)


def _json_line(index: int, tokens: list[str], layers: Sequence[int], vectors: np.ndarray) -> str:
    features = [
        {
            "token": token,
            "layers": [{"index": layer, "values": values} for layer, values in zip(layers, row, strict=True)],
        }
        for token, row in zip(tokens, vectors.astype(np.float64).round(6).tolist(), strict=True)
    ]
    return json.dumps({"linex_index": index, "features": features}) + "\n"


def _write_arrays(
    file: IO[bytes], rows: Iterator[Vectors], layers: Sequence[int], shape: tuple[int, ...], pooling: str, archive: bool
) -> None:
    """The vectors wait in a scratch file, since an array's header needs their count and they may not fit in memory."""
    all_ids, count = [np.zeros(0, np.int32)], 0
    with tempfile.TemporaryFile() as scratch, contextlib.ExitStack() as stack:
        for ids, vectors in rows:
            scratch.write(vectors.astype("<f4").tobytes())
            count += len(vectors)
            all_ids += [ids.copy()] if pooling == "none" else []
        target = file
        if archive:
            zipped = stack.enter_context(zipfile.ZipFile(target, "w"))
            arrays = {"layers": np.array(layers)}
            if pooling == "none":
                arrays |= {"token_ids": np.concatenate(all_ids), "row_splits": np.cumsum([len(ids) for ids in all_ids])}
            for name, array in arrays.items():
                with zipped.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
            target = stack.enter_context(zipped.open("features.npy", "w", force_zip64=True))
        np.lib.format.write_array_header_1_0(target, {"descr": "<f4", "fortran_order": False, "shape": (count, *shape)})
        scratch.seek(0)
        shutil.copyfileobj(scratch, target)

"""Sends BERT-Tiny's exports the dearest requests within the default limits, and others past them.

Each export is served by a process of its own, which has TensorFlow and nothing of this package.
"""

import pathlib
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple

import tensorflow as tf

from benchmarks.protocol import peak_bytes

TINY = "google/bert_uncased_L-2_H-128_A-2"
FULL_ROW = "a " * 510


class Request(NamedTuple):
    title: str
    inputs: dict[str, Any]
    refused_by: str = ""
    signature: str = "serving_default"


def fill_mask(title: str, texts: list[str], refused_by: str = "") -> Request:
    return Request(title, {"text": texts}, refused_by, "fill_mask")


REQUESTS = {
    "BertPretrainer": [
        fill_mask("510 masks in one text, and 63 short texts", ["[MASK]" * 510] + ["a"] * 63),
        Request("one long text among 299 empty ones", {"text": [FULL_ROW] + [""] * 299}),
        Request("one text too many", {"text": ["a"] * 513}, "max_rows"),
        Request("one byte too many", {"text": ["." * (2**21 + 1)]}, "max_bytes"),
        Request("512 texts of 4,096 tokens", {"text": ["." * 4096] * 512}, "max_tokens"),
        fill_mask("4,590 masks", ["[MASK]" * 510] * 9, "max_masks"),
        Request("2 MiB of emoji", {"text": ["😀" * 2**19]}),
        fill_mask("4,096 masks in 256 full texts", ["[MASK]" * 16 + FULL_ROW] * 256),
        Request(
            "token vectors of 512 texts",
            {"text": [FULL_ROW] + ["a " * 253] * 511},
            "max_reply_values",
            signature="token_embeddings",
        ),
    ],
    "BertTagger": [
        Request("512 texts of 4,096 tokens", {"text": ["." * 4096] * 512}, "max_tokens"),
        Request("31 long texts among 481 empty ones", {"text": ["." * 67_000] * 31 + [""] * 481}),
    ],
    "BertQuestionAnswerer": [
        Request("512 long contexts", {"question": ["." * 64] * 512, "context": ["." * 4000] * 512}, "max_tokens"),
        Request("22 long contexts", {"question": ["." * 64] * 22, "context": ["." * 95_000] * 22}),
    ],
    "BertMultipleChoice": [
        Request("1,025 choices", {"text": ["a"], "choices": [["b"] * 1025]}, "max_choices"),
        Request("1,024 choices after 2 MB of emoji", {"text": ["😀" * 500_000], "choices": [["b"] * 1024]}),
        Request("1,024 choices after a long text", {"text": [FULL_ROW], "choices": [["b"] * 1024]}, "max_tokens"),
        Request("256 choices after a long text", {"text": [FULL_ROW], "choices": [["b"] * 256]}),
    ],
}


def serve(kind: str, path: str) -> None:
    """Memory is the process's peak so far."""
    import tensorflow_text  # noqa: F401 (it registers the WordPiece op)

    loaded = tf.saved_model.load(path)
    for title, inputs, limit, name in REQUESTS[kind]:
        signature, tensors = loaded.signatures[name], {key: tf.constant(value) for key, value in inputs.items()}
        signature(**{key: value[:0] for key, value in tensors.items()})  # As the server's warm-up would.
        started, outcome = time.perf_counter(), ""
        try:
            signature(**tensors)
        except tf.errors.InvalidArgumentError as error:
            outcome = limit if limit and f"{limit}=" in error.message else error.message
        if outcome != limit:
            sys.exit(f"{kind}, {title}: {outcome or 'it was not refused'}")
        seconds, peak = time.perf_counter() - started, peak_bytes()
        print(f"| `{kind}` | {title} | {limit and f'`{limit}`'} | {seconds:.2f} | {peak / 1e9:.2f} |", flush=True)


def export(folder: str) -> None:
    import keras_bert as kb

    for kind in REQUESTS:
        model = getattr(kb, kind).from_pretrained(TINY, **({"num_labels": 9} if kind == "BertTagger" else {}))
        kb.export_saved_model(model, pathlib.Path(folder, kind))


def main() -> None:
    def run(*arguments: str) -> None:
        subprocess.run([sys.executable, "-m", "benchmarks.largest_requests", *arguments], check=True)

    with tempfile.TemporaryDirectory() as folder:
        run(folder)
        print("| Model | Request | Refused by | Seconds | Peak GB |\n" + "| --- " * 5 + "|", flush=True)
        for kind in REQUESTS:
            run(kind, f"{folder}/{kind}")


if __name__ == "__main__":
    {1: main, 2: export, 3: serve}[len(sys.argv)](*sys.argv[1:])  # type: ignore[operator]

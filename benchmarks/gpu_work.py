"""The work that both sides of the GPU benchmark do. Both environments import this, so it needs only NumPy."""

import csv
import json
import os
import pathlib
import sys
import time
from collections.abc import Callable, Mapping

import numpy as np

from benchmarks.protocol import BASE

Arrays = dict[str, np.ndarray]  # Each is [steps, rows, ...].
Job = Callable[[], object]

IS_TINY = "--tiny" in sys.argv
SOURCE = "google/bert_uncased_L-2_H-128_A-2" if IS_TINY else BASE
STEPS, PAIRS_TO_PREDICT, SINGLE_TEXTS = (2, 100, 3) if IS_TINY else (200, 100_000, 200)
ONE_TEXT = "The film was a pleasant surprise from start to finish."
_VOCAB_SIZE = 30522


def mrpc(split: str) -> tuple[list[str], list[str], list[int]]:
    """First texts, second texts and labels."""
    path = pathlib.Path(os.environ["KERAS_BERT_TEST_DATA"], f"data/glue/MRPC/{split}.tsv")
    with path.open(encoding="utf-8-sig") as file:
        rows = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1 : 65 if IS_TINY else None]
    return [row[3] for row in rows], [row[4] for row in rows], [int(row[0]) for row in rows]


def many_pairs() -> tuple[list[str], list[str]]:
    firsts, seconds, _ = mrpc("train")
    rows = np.random.default_rng(0).integers(0, len(firsts), (2, PAIRS_TO_PREDICT))
    return [firsts[row] for row in rows[0]], [seconds[row] for row in rows[1]]


def _random_ids(lengths: np.ndarray, width: int) -> Arrays:
    mask = np.arange(width) < lengths[..., None]
    return {
        "input_ids": np.random.default_rng(0).integers(1000, _VOCAB_SIZE, mask.shape) * mask,
        "attention_mask": mask,
    }


def labelled_batches(kind: str) -> Arrays:
    """32 texts a step, with the lengths of MRPC's pairs, or from 10 to 500 tokens on a log scale."""
    import tokenizers

    rng, shape = np.random.default_rng(0), (STEPS, 32)
    lengths = np.exp(rng.uniform(np.log(10), np.log(500), shape)).astype(int)
    if kind == "mrpc":
        encoded = tokenizers.Tokenizer.from_pretrained(BASE).encode_batch(list(zip(*mrpc("train")[:2], strict=True)))
        lengths = rng.choice([len(each) for each in encoded], shape)
    return _random_ids(lengths, 512) | {"labels": rng.integers(0, 2, shape)}


def records(length: int) -> Arrays:
    """As default shards have them, a few of them short: 128 a step at length 128, and 16 at 512."""
    rng, shape = np.random.default_rng(0), (STEPS, 4 if IS_TINY else {128: 128, 512: 16}[length])
    lengths, masks = (
        np.where(rng.random(shape) < 0.1, rng.integers(length // 5, length, shape), length),
        length * 5 // 32,
    )
    return _random_ids(lengths, length) | {
        "masked_lm_positions": 1 + np.arange(masks) * (lengths[..., None] - 2) // masks,
        "masked_lm_ids": rng.integers(1000, _VOCAB_SIZE, (*shape, masks)),
        "masked_lm_weights": np.ones((*shape, masks)),
        "next_sentence_labels": rng.integers(0, 2, shape),
    }


def warmed_up(job: Job) -> Job:
    job()
    return job


def main(makers: Mapping[str, Callable[..., Job]]) -> None:
    """Takes `maker:argument:...` and a file, and writes the seconds of the job that the maker returns."""
    name, *arguments = sys.argv[1].split(":")
    job = makers[name](*arguments)
    started = time.perf_counter()
    job()
    pathlib.Path(sys.argv[2]).write_text(json.dumps(time.perf_counter() - started))

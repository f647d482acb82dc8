"""How long a job takes to start, with the import left out. Each row runs in a process of its own."""

import argparse
import fnmatch
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

import keras_bert as kb
from benchmarks.common import command, data_path
from benchmarks.protocol import BASE, MODERNBERT


def first_step(blocks: int, jit_compile: bool = False) -> Callable[[], object]:
    """The blocks are so narrow that the step itself takes no time."""
    config = kb.BertConfig(30522, 32, blocks, 2, 64)
    model = kb.BertClassifier(config, 2, tokenizer=kb.BertTokenizer.from_pretrained(BASE))
    model.compile(kb.create_optimizer(1e-4), jit_compile=jit_compile)
    return lambda: model.fit(["A fine film.", "Dull."] * 16, np.arange(32) % 2, verbose=0)


def first_prediction(source: str) -> Callable[[], object]:
    """With the loading."""
    return lambda: kb.BertClassifier.from_pretrained(source, num_labels=2).predict(["Hello."], verbose=0)


def export(source: str) -> Callable[[], object]:
    model = kb.BertClassifier.from_pretrained(source, num_labels=2)

    def run() -> None:
        with tempfile.TemporaryDirectory() as folder:
            kb.export_saved_model(model, f"{folder}/1")

    return run


def starting_weights() -> Callable[[], object]:
    """The fast recipe's, for BERT-base on Wikipedia."""
    shards = "build/startup/train@2"
    if not os.path.exists("build/startup"):
        files = {"input_file": data_path("data/wikipedia_en"), "output_file": shards}
        subprocess.run(command("create_pretraining_data", init_checkpoint=BASE, dupe_factor=1, **files), check=True)
    model = kb.BertPretrainer(kb.BertConfig.preset("base"))
    return lambda: model.start_weights(kb.pretraining_dataset(shards, 1024))


ROWS: dict[str, Callable[[], Callable[[], object]]] = {
    "step-1-block": functools.partial(first_step, 1),
    "step-12-blocks": functools.partial(first_step, 12),
    "compiled-1-block": functools.partial(first_step, 1, True),
    "compiled-12-blocks": functools.partial(first_step, 12, True),
    "predict-base": functools.partial(first_prediction, BASE),
    "predict-modernbert": functools.partial(first_prediction, MODERNBERT),
    "export-base": functools.partial(export, BASE),
    "export-modernbert": functools.partial(export, MODERNBERT),
    "starting-weights": starting_weights,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="*", help=f"a pattern of names, among {', '.join(ROWS)}")
    only = parser.parse_args().only
    if only in ROWS:
        job = ROWS[only]()
        started, cpu = time.perf_counter(), time.process_time()
        job()
        print(f"{only}: {time.perf_counter() - started:.2f} s, {time.process_time() - cpu:.2f} s of CPU")
        return
    for name in fnmatch.filter(ROWS, only):
        subprocess.run([sys.executable, "-m", __spec__.name, f"--only={name}"], check=True)


if __name__ == "__main__":
    main()

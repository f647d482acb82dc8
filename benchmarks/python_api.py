"""The cost of the Python methods in time and memory, and that of LoRA. Each row runs in a process of its own."""

import argparse
import fnmatch
import functools
import gc
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import keras
import psutil
import tensorflow as tf

import keras_bert as kb
from benchmarks.common import data_path
from benchmarks.protocol import BASE, peak_bytes
from keras_bert.datafiles import glue

TINY = "google/bert_uncased_L-2_H-128_A-2"
SHORT = "The film was a pleasant surprise from start to finish."
MASKED = "The film was a pleasant [MASK] from start to finish."


def resident_gb() -> float:
    return float(psutil.Process().memory_info().rss / 1e9)


def peak_gb() -> float:
    return peak_bytes() / 1e9


def added_memory(method: Callable[[list[str]], object], texts: list[str]) -> str:
    """The peak during the call, less what the process held after a call on one text."""
    method(texts[-1:])
    before, started = resident_gb(), time.perf_counter()
    method(texts)
    return f"adds {peak_gb() - before:.2f} GB, in {time.perf_counter() - started:.1f} s"


def classify_one_text() -> str:
    model = kb.BertClassifier.from_pretrained(TINY, num_labels=2)
    with tempfile.TemporaryDirectory() as folder:
        loaded = tf.saved_model.load(kb.export_saved_model(model, f"{folder}/1"))
    calls = {
        "classify": lambda: model.classify([SHORT]),
        "export": lambda: loaded.signatures["serving_default"](text=tf.constant([SHORT]))["label"].numpy(),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _, name, _ in itertools.product(range(20), calls, range(50)):
        started = time.perf_counter()
        calls[name]()
        times[name].append(time.perf_counter() - started)
    ours, exported = (1000 * statistics.median(each) for each in times.values())
    return f"classify {ours:.2f} ms, the export's signature {exported:.2f} ms: {ours / exported:.2f} times"


def tag_a_long_text() -> str:
    model = kb.BertTagger.from_pretrained(TINY, label_names=["O", "B-A", "I-A"])
    long = data_path("data/wikipedia_en/wiki_00").read_text()[:400_000]
    return added_memory(model.tag, [long, *[SHORT] * 511])


def fill_many_masks() -> str:
    return added_memory(kb.BertPretrainer.from_pretrained(TINY).fill_mask, [MASKED] * 10_000)


def predict_with_a_pretrainer() -> str:
    return added_memory(functools.partial(kb.BertPretrainer.from_pretrained(TINY).predict, verbose=0), [MASKED] * 100)


def train_ten_models() -> str:
    sizes = []
    for _ in range(10):
        model = kb.BertClassifier.from_pretrained(TINY, num_labels=2)
        model.compile()
        model.fit([SHORT] * 4, [0, 1, 0, 1], verbose=0)
        del model
        keras.backend.clear_session()
        gc.collect()
        sizes.append(f"{resident_gb():.3f}")
    return f"GB after each: {', '.join(sizes)}"


def fine_tune(lora_rank: int) -> str:
    """Batches of 32 MRPC pairs in file order: one to warm up, and five that are timed."""
    examples = glue.read_split(glue.find_task("mrpc"), str(data_path("data/glue/MRPC")), "train")
    model = kb.BertClassifier.from_pretrained(BASE, label_names=examples.label_names)
    if lora_rank:
        model.enable_lora(lora_rank)
    model.compile()
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter()))
    texts = tuple(column[: 6 * 32] for column in examples.texts)
    model.fit(texts, examples.require_labels()[: 6 * 32], 32, epochs=1, shuffle=False, callbacks=[clock], verbose=0)
    step = statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))
    return f"{step:.2f} s a step, {peak_gb():.2f} GB at the peak"


ROWS: dict[str, Callable[[], str]] = {
    "classify": classify_one_text,
    "tag": tag_a_long_text,
    "fill_mask": fill_many_masks,
    "predict": predict_with_a_pretrainer,
    "ten-models": train_ten_models,
    "step-full": functools.partial(fine_tune, 0),
    "step-lora": functools.partial(fine_tune, 8),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="*", help=f"a pattern of names, among {', '.join(ROWS)}")
    only = parser.parse_args().only
    if only in ROWS:
        print(f"{only}: {ROWS[only]()}")
        return
    for name in fnmatch.filter(ROWS, only):
        subprocess.run([sys.executable, "-m", __spec__.name, f"--only={name}"], check=True)


if __name__ == "__main__":
    main()

"""Measures BERT-base beside its peers and writes a table and a chart. See docs/performance.md for the method."""

import argparse
import contextlib
import json
import os
import pathlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any

import keras
import numpy as np
import psutil

from benchmarks import report
from benchmarks.common import ROOT, data_path
from benchmarks.protocol import BASE, EMBEDDER, MODERNBERT
from keras_bert import BertClassifier, BertTokenizer, create_optimizer, pretraining_dataset
from keras_bert.cores import available_cores
from keras_bert.datafiles import glue
from keras_bert.datafiles.examples import Examples, read_examples
from keras_bert.datafiles.search_files import Collection, read_search_file
from keras_bert.training.precision import bfloat16_is_faster

# Without instructions for it, bfloat16 is emulated and nobody would choose it.
DTYPES = ["float32", "bfloat16"] if bfloat16_is_faster() else ["float32"]


def in_each_dtype(label: str, program: str, dtypes: list[str] = DTYPES) -> dict[str, str]:
    return {label.format(dtype): program.format(dtype) for dtype in dtypes}


INFERENCE = {  # By label: the program and its argument.
    **in_each_dtype("ours {}", "ours infer:{}"),
    **in_each_dtype("ours {}, frozen weights", "ours infer:{}:1", DTYPES if len(DTYPES) > 1 else []),
    **in_each_dtype("CTranslate2 {}", "peers ctranslate2_infer:{}", ["float32", "int8"]),
    **in_each_dtype("ONNX Runtime {}", "peers onnx_infer:{}", ["float32", "int8"]),
    **in_each_dtype("PyTorch {}", "peers torch_infer:{}"),
    "KerasHub float32": "peers hub_infer",
    **in_each_dtype("tf.matmul {}", "limit matmul:{}"),
    "ours LiteRT int8": "peers litert_infer",
}
ROUNDED = [label for label in INFERENCE if label.endswith("int8") or label == "ours bfloat16"]
_FAMILIES = EMBEDDER, BASE, "sentence-transformers/all-mpnet-base-v2", "cross-encoder/nli-deberta-v3-small", MODERNBERT
# Contenders that are alive together, and for each piece of work those that take turns at it, if not all.
# One that trains BERT-base holds about 5 GB, so no group has more than three of those.
GROUPS: dict[str, tuple[dict[str, str], dict[str, list[str]]]] = {
    "inference": (
        INFERENCE,
        {
            "pairs": list(INFERENCE)[:-1],
            "mixed": ["ours float32", "CTranslate2 float32", "ONNX Runtime float32"],
            "together": ["ours float32"],
            "apart": ["ours float32"],
            "single": [],
        },
    ),
    "serve": (
        {
            **in_each_dtype("ours {}, serve", "ours served:{}"),
            **in_each_dtype("CTranslate2 {}", "peers ctranslate2_infer:{}", ["float32", "int8"]),
        },
        {"served": []},
    ),
    "serve-latency": ({"ours, serve": "ours served:minilm", "ours, the export": "ours minilm_export"}, {"latency": []}),
    "modernbert": (
        {"ours": f"ours embed:{MODERNBERT}", "Transformers": f"peers torch_embed:{MODERNBERT}"},
        {"longest": [], "modern-mixed": []},
    ),
    "families": ({f"ours, {name.partition('/')[2]}": f"ours embed:{name}" for name in _FAMILIES}, {"families": []}),
    "fine-tuning": (
        {
            "ours float32": "ours fine_tune:float32",
            "PyTorch float32": "peers torch_fine_tune:float32",
            "KerasHub float32": "peers hub_fine_tune",
            "tf.matmul float32": "limit matmul:float32",
        },
        {"train": []},
    ),
    "mixed-precision": (
        {
            **in_each_dtype("ours {}", "ours fine_tune:{}", DTYPES[1:]),
            **in_each_dtype("PyTorch {}", "peers torch_fine_tune:{}", DTYPES[1:]),
        },
        {"train": []},
    ),
    "pre-training": (
        {
            **in_each_dtype("ours {}", "ours pretrain:{}", DTYPES[-1:]),
            **in_each_dtype("PyTorch {}", "peers torch_pretrain:{}", DTYPES[-1:]),
        },
        {"records": []},
    ),
    "embedding": (
        {"ours": "ours embed", "sentence-transformers": "peers sentence_embed"},
        {"abstracts": [], "queries": []},
    ),
    "search": ({"ours": "ours train_embedder", "sentence-transformers": "peers sentence_train"}, {"search": []}),
    "compiled": (
        {f"ours, max_seq_length={length}": f"ours compiled_steps:{length}" for length in (128, 512)},
        {"compiled": []},
    ),
    "tokenizing": ({"ours": "ours tokenize", "tokenizers": "peers tokenize"}, {"lines": []}),
}
STARTS = {
    "import tensorflow": "import tensorflow",
    "ours": f"import keras_bert; keras_bert.BertClassifier.from_pretrained({BASE!r}, num_labels=2).predict(['Hello.'])",
}


def sst2(split: str) -> Examples:
    return glue.read_split(glue.find_task("SST-2"), str(data_path("data/glue/SST-2")), split)


def make_classifier(folder: pathlib.Path) -> pathlib.Path:
    """To compare precisions it must be trained, since an untrained one gives one label throughout."""
    if not (path := folder / "classifier").exists():
        keras.utils.set_random_seed(0)
        model, train = BertClassifier.from_pretrained(BASE, num_labels=2), sst2("train")
        model.compile(create_optimizer(1e-4, bias_correction=True))
        model.fit(train.texts[0][:1280], train.require_labels()[:1280], verbose=0)
        model.save_pretrained(path)
    return path


def texts_of_lengths(lengths: Sequence[int]) -> list[str]:
    """Stretches of Wikipedia with so many tokens, special tokens included."""
    tokenizer = BertTokenizer.from_pretrained(BASE)
    ids = tokenizer(wikipedia_lines()[:2000]).values.numpy()
    ids = ids[[not tokenizer.vocabulary.continues_word[each] for each in ids]]  # Whole words give the same ids again.
    starts = np.cumsum([0, *lengths])
    rows = [ids[start : start + length - 2].tolist() for start, length in zip(starts, lengths, strict=False)]
    return [" ".join(tokenizer.vocabulary.tokens[each] for each in row) for row in rows]


def wikipedia_lines() -> list[str]:
    paths = sorted(data_path("data/wikipedia_en").iterdir())[:8]
    return [line for path in paths for line in path.read_text().splitlines()]


def make_work(classifier: pathlib.Path, rounds: int) -> dict[str, Any]:
    def batches(size: int, count: int, **columns: Any) -> list[dict[str, Any]]:
        starts = range(0, min(size * count, len(columns["a"])), size)
        return [{name: column[start : start + size] for name, column in columns.items()} for start in starts]

    train, dev = (
        glue.read_split(glue.TASKS["mrpc"], str(data_path("data/glue/MRPC")), split) for split in ("train", "dev")
    )
    mixed = texts_of_lengths(
        np.random.default_rng(0).permutation(np.geomspace(10, 500, 32)).round().astype(int).tolist()
    )
    long, *short = texts_of_lengths([500] + [20] * 31)
    scifact, reviews = read_search_file(data_path("data/scifact"), splits=("train",)), sst2("dev").texts[0]
    assert isinstance(scifact, Collection)
    lines, intents = wikipedia_lines(), read_examples(data_path("data/banking77/train.csv"))
    order = np.random.default_rng(0).permutation(len(intents.texts[0]))
    shard = str(data_path("expected/original_format.tfrecord"))
    records = pretraining_dataset(shard, 16, training=False).take(rounds + 2).as_numpy_iterator()
    return {
        "classifier": str(classifier),
        "dtypes": DTYPES,
        "threads": available_cores(),
        "pairs": batches(32, 1, a=dev.texts[0], b=dev.texts[1]),
        "agreement": batches(32, 99, a=reviews, b=[""] * len(reviews)),
        "mixed": batches(32, 1, a=mixed, b=[""] * 32),
        "served": batches(32, 1, a=dev.texts[0], b=dev.texts[1]),
        "latency": batches(1, 200, a=sorted(dev.texts[0], key=len), b=[""] * 200),
        "longest": batches(1, 1, a=texts_of_lengths([9000])),  # It is cut at 8,192.
        "modern-mixed": batches(32, 1, a=mixed),
        "families": batches(64, 1, a=dev.texts[0]),
        "together": batches(32, 1, a=[long, *short], b=[""] * 32),
        "apart": batches(31, 2, a=[*short, long], b=[""] * 32),
        "abstracts": batches(128, 1, a=scifact.passages),
        "queries": batches(512, 1, a=scifact.queries),
        "search": batches(32, rounds + 2, a=scifact.examples[0], b=scifact.examples[1]),
        "single": batches(1, 8, a=sorted(dev.texts[0], key=len), b=[""] * 8),
        "train": batches(
            32, rounds + 2, a=train.texts[0], b=train.texts[1], labels=list(map(int, train.require_labels()))
        ),
        "compiled": batches(32 * 50, 1, a=[intents.texts[0][row] for row in order], labels=(order % 77).tolist()),
        "shard": shard,
        "records": [{name: column.tolist() for name, column in batch.items()} for batch in records],
        "lines": batches(len(lines), 1, a=lines),
    }


@contextlib.contextmanager
def started(program: str, args: argparse.Namespace, log: IO[str]) -> Iterator[subprocess.Popen[str]]:
    module, contender = program.split()
    python = args.peer_python if module == "peers" else sys.executable
    arguments = [python, "-m", f"benchmarks.{module}", contender, args.output_dir]
    threads = {name: str(available_cores()) for name in ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
    with subprocess.Popen(arguments, cwd=ROOT, env=os.environ | threads, text=True, **pipes) as process:
        try:
            yield process
        finally:
            for child in psutil.Process(process.pid).children():
                child.terminate()
            process.kill()


def take_turn(process: subprocess.Popen[str], work: str) -> list[float]:
    assert process.stdin and process.stdout
    print(work, file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        sys.exit(f"{process.args!r} failed. See contenders.log.")
    time.sleep(0.2)  # Its threads may spin a little longer.
    return list(json.loads(answer))


def parse_arguments(description: str | None, output_dir: str, groups: Sequence[str] = ()) -> argparse.Namespace:
    """The flags of a benchmark in which contenders take turns. It makes the output folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--output_dir", type=lambda name: pathlib.Path(name).resolve(), default=output_dir)
    parser.add_argument("--rounds", type=int, default=5, help="timed turns for each contender, after one to warm up")
    if groups:
        parser.add_argument("--only", nargs="*", choices=groups, default=groups, help="with none, it only prepares")
    args = parser.parse_args()
    args.output_dir.mkdir(parents=True, exist_ok=True)
    return args


def run_group(name: str, args: argparse.Namespace, log: IO[str]) -> report.Turns:
    (contenders, works), turns = GROUPS[name], {}
    with contextlib.ExitStack() as stack:
        processes = {label: stack.enter_context(started(each, args, log)) for label, each in contenders.items()}
        for work, chosen in works.items():
            labels = chosen or list(processes)
            rounds = [[take_turn(processes[label], work) for label in labels] for _ in range(args.rounds + 1)]
            turns[work] = dict(zip(labels, map(list, zip(*rounds[1:], strict=True)), strict=True))
            print(work, {label: round(statistics.median(s for s, _ in each), 3) for label, each in turns[work].items()})
    return turns


def time_starts(rounds: int, log: IO[str]) -> dict[str, list[list[float]]]:
    seconds: dict[str, list[list[float]]] = {label: [] for label in STARTS}
    for label, script in [*STARTS.items()] * rounds:
        began, arguments = time.perf_counter(), [sys.executable, "-c", script + "; import os; os._exit(0)"]
        subprocess.run(arguments, stdout=log, stderr=log, cwd=ROOT, check=True)
        seconds[label].append([time.perf_counter() - began, 0])
    return seconds


def logits_by_precision(args: argparse.Namespace, log: IO[str]) -> dict[str, np.ndarray]:
    logits = {}
    for label in ["ours float32", *ROUNDED]:
        if not (path := args.output_dir / f"logits-{INFERENCE[label].split()[1]}.json").exists():
            with started(INFERENCE[label], args, log) as process:
                take_turn(process, "agreement")
        logits[label] = np.array(json.loads(path.read_text()))
    return logits


def main() -> None:
    args = parse_arguments(__doc__, "build/benchmark", groups=[*GROUPS, "start"])
    needs_exports = not args.only or {"inference", "serve", "serve-latency"} & set(args.only)
    needs_classifier = needs_exports or {"fine-tuning", "mixed-precision", "tokenizing"} & set(args.only)
    work = make_work(make_classifier(args.output_dir) if needs_classifier else args.output_dir, args.rounds)
    (args.output_dir / "work.json").write_text(json.dumps(work))
    turns: report.Turns = {}
    with open(args.output_dir / "contenders.log", "w") as log:
        for program in ("ours prepare", "peers prepare") if needs_exports else ():
            with started(program, args, log) as process:
                take_turn(process, "")
        logits = logits_by_precision(args, log) if "inference" in args.only else {}
        for name in args.only:
            found = {"start": time_starts(args.rounds, log)} if name == "start" else run_group(name, args, log)
            turns |= {title: turns.get(title, {}) | rows for title, rows in found.items() if rows}
            (args.output_dir / "turns.json").write_text(json.dumps(turns))  # A later group may fail.
    print(report.write(turns, logits, work, args.output_dir))


if __name__ == "__main__":
    main()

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
from collections.abc import Iterator
from typing import IO, Any

from benchmarks import report
from benchmarks.common import ROOT, data_path
from benchmarks.protocol import BASE
from keras_bert import BertClassifier, pretraining_dataset
from keras_bert.cores import available_cores
from keras_bert.tasks import glue, squad
from keras_bert.training.precision import bfloat16_is_faster

# Without instructions for it, bfloat16 is emulated and nobody would choose it.
DTYPES = ["float32", "bfloat16"] if bfloat16_is_faster() else ["float32"]


def in_each_dtype(label: str, program: str, dtypes: list[str] = DTYPES) -> dict[str, str]:
    return {label.format(dtype): program.format(dtype) for dtype in dtypes}


# Contenders that are alive together, as label: program and argument, and the work that they take turns at.
GROUPS = [
    (
        {
            **in_each_dtype("ours {}", "ours infer:{}"),
            **in_each_dtype("ours {}, frozen weights", "ours infer:{}:1"),
            **in_each_dtype("ONNX Runtime {}", "peers onnx_infer:{}", ["float32", "int8"]),
            **in_each_dtype("PyTorch {}", "peers torch_infer:{}"),
            "KerasHub float32": "peers hub_infer",
            **in_each_dtype("tf.matmul {}", "limit matmul:{}"),
        },
        ["pairs", "windows", "single"],
    ),
    (
        {
            **in_each_dtype("ours {}", "ours fine_tune:{}"),
            **in_each_dtype("PyTorch {}", "peers torch_fine_tune:{}"),
            "KerasHub float32": "peers hub_fine_tune",
            **in_each_dtype("tf.matmul {}", "limit matmul:{}"),
        },
        ["train"],
    ),
    (
        {
            **in_each_dtype("ours {}", "ours pretrain:{}", DTYPES[-1:]),
            **in_each_dtype("PyTorch {}", "peers torch_pretrain:{}", DTYPES[-1:]),
        },
        ["records"],
    ),
    ({"ours": "ours tokenize", "tokenizers": "peers tokenize"}, ["lines"]),
]
STARTS = {
    "import tensorflow": "import tensorflow",
    "ours": f"import keras_bert; keras_bert.BertClassifier.from_pretrained({BASE!r}, num_labels=2).predict(['Hello.'])",
}


def make_classifier(folder: pathlib.Path) -> pathlib.Path:
    """To compare two precisions it must be really trained, since a weak one gives one label throughout."""
    if len(DTYPES) > 1:
        subprocess.run([sys.executable, "-m", "benchmarks.scores", "--only=base-MRPC"], cwd=ROOT, check=True)
        return ROOT / "build/scores/base-MRPC-1"
    BertClassifier.from_pretrained(BASE, num_labels=2).save_pretrained(folder / "untrained", overwrite=True)
    return folder / "untrained"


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
    questions = squad.read_squad(data_path("data/squad_v1.1/dev-v1.1.json"))[::1300]
    lines = wikipedia_lines()
    shard = str(data_path("expected/original_format.tfrecord"))
    records = pretraining_dataset(shard, 16, training=False).take(rounds + 2).as_numpy_iterator()
    return {
        "classifier": str(classifier),
        "dtypes": DTYPES,
        "threads": available_cores(),
        "pairs": batches(32, 1, a=dev.texts[0], b=dev.texts[1]),
        "agreement": batches(32, 13, a=dev.texts[0], b=dev.texts[1]),
        "windows": batches(8, 1, a=[each.question for each in questions], b=[each.context for each in questions]),
        "single": batches(1, 8, a=sorted(dev.texts[0], key=len), b=[""] * 8),
        "train": batches(
            32, rounds + 2, a=train.texts[0], b=train.texts[1], labels=list(map(int, train.require_labels()))
        ),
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
            process.kill()


def take_turn(process: subprocess.Popen[str], work: str) -> list[float]:
    assert process.stdin and process.stdout
    print(work, file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        sys.exit(f"{process.args!r} failed. See contenders.log.")
    time.sleep(0.2)  # Its threads may spin a little longer.
    return list(json.loads(answer))


def parse_arguments(description: str | None, output_dir: str) -> argparse.Namespace:
    """The flags of a benchmark in which contenders take turns. It makes the output folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--output_dir", type=lambda name: pathlib.Path(name).resolve(), default=output_dir)
    parser.add_argument("--rounds", type=int, default=5, help="timed turns for each contender, after one to warm up")
    args = parser.parse_args()
    args.output_dir.mkdir(parents=True, exist_ok=True)
    return args


def main() -> None:
    args = parse_arguments(__doc__, "build/benchmark")
    work = make_work(make_classifier(args.output_dir), args.rounds)
    (args.output_dir / "work.json").write_text(json.dumps(work))

    turns: report.Turns = {}
    with open(args.output_dir / "contenders.log", "w") as log:
        for program in ("ours prepare", "peers prepare"):
            with started(program, args, log) as process:
                take_turn(process, "")
        for contenders, works in GROUPS:
            with contextlib.ExitStack() as stack:
                processes = {label: stack.enter_context(started(each, args, log)) for label, each in contenders.items()}
                for name in works:
                    rounds = [[take_turn(each, name) for each in processes.values()] for _ in range(args.rounds + 1)]
                    turns[name] = dict(zip(processes, map(list, zip(*rounds[1:], strict=True)), strict=True))
                    print(
                        name,
                        {label: round(statistics.median(s for s, _ in each), 3) for label, each in turns[name].items()},
                    )
        turns["start"] = {label: [] for label in STARTS}
        for label, script in [*STARTS.items()] * args.rounds:
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, "-c", script + "; import os; os._exit(0)"],
                stdout=log,
                stderr=log,
                cwd=ROOT,
                check=True,
            )
            turns["start"][label].append([time.perf_counter() - began, 0])
    (args.output_dir / "turns.json").write_text(json.dumps(turns))
    print(report.write(turns, work, args.output_dir))


if __name__ == "__main__":
    main()

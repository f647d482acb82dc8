"""BERT-base on one GPU, ours beside PyTorch's, both in bfloat16. Each contender has the device to itself.

Steps are timed on a second pass over the same batches, when both sides have compiled. Where the peer has several ways,
such as splitting a batch into groups of like length, its fastest counts. The whole job includes starting Python.
With `--tiny` it checks on any machine that the benchmark runs, and the figures mean nothing.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

# Each row's job, and the peer's further ways to do it.
ROWS: dict[str, tuple[str, tuple[str, ...]]] = {
    "steps on MRPC": ("fine_tune:mrpc", ()),
    "steps on lengths of 10 to 500": ("fine_tune:mixed", ("fine_tune:mixed:2", "fine_tune:mixed:4")),
    "pre-training steps without dropout, at length 128": ("pretrain:128", ()),
    "the same at length 512": ("pretrain:512", ()),
    "run_classifier on MRPC, start to end": ("whole_job", ()),
    "predicting 100,000 pairs": ("predict_many", ()),
    "predicting single texts": ("predict_one", ()),
}


def seconds(python: str, module: str, job: str, tiny: bool) -> float:
    with tempfile.NamedTemporaryFile("r") as result:
        started = time.perf_counter()
        subprocess.run([python, "-m", f"benchmarks.{module}", job, result.name] + ["--tiny"] * tiny, check=True)
        return time.perf_counter() - started if job == "whole_job" else float(json.load(result))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args()
    lines = ["| Work | Ours (s) | PyTorch | Its time ÷ ours |", "| --- " * 4 + "|"]
    for name, (job, other_ways) in ROWS.items():
        ours = seconds(sys.executable, "gpu_ours", job, args.tiny)
        peer = min(seconds(args.peer_python, "gpu_peer", way, args.tiny) for way in (job, *other_ways))
        lines.append(f"| {name} | {ours:.2f} | {peer:.2f} | {peer / ours:.2f} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()

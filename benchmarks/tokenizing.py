"""Measures each kind of tokenizer beside `tokenizers`, and prints a table. The method is that of `speed`."""

import argparse
import json
import pathlib
import statistics

from benchmarks.common import data_path
from benchmarks.protocol import BASE
from benchmarks.speed import started, take_turn, wikipedia_lines

SOURCES = {
    "WordPiece": BASE,
    "byte-level BPE": "distilbert/distilroberta-base",
    "Unigram": "FacebookAI/xlm-roberta-base",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--output_dir", type=lambda name: pathlib.Path(name).resolve(), default="build/tokenizing")
    parser.add_argument("--rounds", type=int, default=5, help="timed turns for each contender, after one to warm up")
    args = parser.parse_args()
    args.output_dir.mkdir(parents=True, exist_ok=True)
    udhr = [line for path in sorted(data_path("data/udhr").iterdir()) for line in path.read_text().splitlines()]
    texts = {"Wikipedia": wikipedia_lines(), "20 languages": udhr}
    (args.output_dir / "work.json").write_text(json.dumps({name: [{"a": lines}] for name, lines in texts.items()}))

    print("| Tokenizer | Text | Ours (MB/s) | `tokenizers` (MB/s) | Ratio |\n| --- | --- | --- | --- | --- |")
    with open(args.output_dir / "contenders.log", "w") as log:
        for kind, source in SOURCES.items():
            with (
                started(f"ours tokenize:{source}", args, log) as ours,
                started(f"peers tokenize:{source}", args, log) as peer,
            ):
                for name, lines in texts.items():
                    rounds = [[take_turn(each, name)[0] for each in (ours, peer)] for _ in range(args.rounds + 1)]
                    size = len("\n".join(lines).encode()) / 1e6
                    our_rate, peer_rate = (size / statistics.median(each) for each in zip(*rounds[1:], strict=True))
                    print(f"| {kind} | {name} | {our_rate:.1f} | {peer_rate:.1f} | {our_rate / peer_rate:.1f} |")


if __name__ == "__main__":
    main()

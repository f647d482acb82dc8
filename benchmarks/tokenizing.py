"""Measures each kind of tokenizer beside `tokenizers`, and prints a table. The method is that of `speed`."""

import json
import statistics

from benchmarks.common import data_path
from benchmarks.protocol import BASE
from benchmarks.speed import parse_arguments, started, take_turn, wikipedia_lines

SOURCES = {
    "WordPiece": BASE,
    "byte-level BPE": "distilbert/distilroberta-base",
    "Unigram": "FacebookAI/xlm-roberta-base",
}


def main() -> None:
    args = parse_arguments(__doc__, "build/tokenizing")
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

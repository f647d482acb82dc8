"""Measures the peak memory of `run_classifier --do_predict` on a table, and on one ten times as long."""

import argparse
import pathlib
import tempfile

import pandas as pd

import keras_bert as kb
from benchmarks.common import command, data_path, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", default="csv,jsonl,parquet")
    parser.add_argument("--rows", type=int, default=100_000)
    args = parser.parse_args()
    queries = pd.read_csv(data_path("data/banking77/train.csv"))["text"]
    tokenizer = kb.BertTokenizer.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
    # A small model leaves the rows' share of the memory as large as it can be.
    config = kb.BertConfig(
        len(tokenizer.vocabulary), hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
    )
    model = kb.BertClassifier(config, num_labels=3, tokenizer=tokenizer)

    lines = ["| Format | Rows | Seconds | Resident GB |", "| --- | --- | --- | --- |"]
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        for suffix in args.formats.split(","):
            for rows in (args.rows, 10 * args.rows):
                table = pd.DataFrame(
                    {"id": range(rows), "text": queries.sample(rows, replace=True, random_state=0).array}
                )
                table["text"] += " " + table["id"].astype(str)  # Or Parquet would store each query once.
                path = pathlib.Path(folder, f"new.{suffix}")
                if suffix == "jsonl":
                    table.to_json(path, orient="records", lines=True)
                else:
                    getattr(table, f"to_{suffix}")(path, index=False)
                flags = {"output_dir": folder, "do_predict": True, "predict_file": path, "predict_batch_size": 256}
                usage = measure(command("run_classifier", **flags))
                with open(pathlib.Path(folder, "test_results.tsv")) as results:
                    assert sum(1 for _ in results) == rows
                lines.append(f"| {suffix} | {rows:,} | {usage.seconds:.0f} | {usage.resident:.3f} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()

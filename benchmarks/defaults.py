"""What the defaults score when only paths are given, beside `--recipe=original` and, on few examples, other methods.

A run that has finished is not repeated. Few-example rows are means over draws from the training file.
"""

import argparse
import fnmatch
import json
import pathlib
import subprocess
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.metrics.pairwise import paired_cosine_distances
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks.common import command, data_path
from benchmarks.protocol import BASE
from benchmarks.scores import STUDENT, TINY

DRAWS = (1, 2, 3)
MPNET = "sentence-transformers/all-mpnet-base-v2"
Scores = dict[str, float]
UNITS: dict[str, Callable[[pd.Series, pd.Series], pd.Series]] = {  # From some scores and the training file's.
    "own": lambda scores, train: scores,
    "standardised": lambda scores, train: (scores - train.mean()) / train.std(),
    "thousands": lambda scores, train: 1000 * scores + 5000,
}


class Work(NamedTuple):
    model: str
    train: str
    test: str
    metric: str = "accuracy"
    tool: str = "run_classifier"
    flags: tuple[tuple[str, Any], ...] = ()
    per_class: int | None = None
    rows: int | None = None
    units: str | None = None  # Of scores: one of `UNITS`.

    @property
    def draws(self) -> int:
        return len(DRAWS) if self.per_class or (self.rows and self.rows <= 300) else 1


def panel() -> dict[str, Work]:
    tiny, banking = str(TINY["init_checkpoint"]), ("banking77/train.csv", "banking77/test.csv")
    sst2, mrpc, stsb = ((f"glue/{task}/train.tsv", f"glue/{task}/dev.tsv") for task in ("SST-2", "MRPC", "STS-B"))
    columns = ("text_column", "#1 String"), ("text_b_column", "#2 String"), ("label_column", "Quality")
    brands = "fashion_brands/fashion_brands_training.jsonl", "fashion_brands/fashion_brands_eval.jsonl"
    rent = Work(STUDENT, "../cases/rent.csv", "../cases/rent.csv", "pearson")
    sizes = {"trec": 60, "ag_news": 40, "tweet_emotion": 200, "financial_phrasebank": 200, "sms_spam": 300}
    drawn = {
        f"{name}-{rows}": Work(STUDENT, f"{name}/train.csv", f"{name}/test.csv", rows=rows)
        for name, rows in [*sizes.items(), ("trec", 1000), ("sick_relatedness", 300)]
    }
    drawn["sick_relatedness-300"] = drawn["sick_relatedness-300"]._replace(metric="spearman")
    drawn["go_emotions-3000"] = Work(STUDENT, "go_emotions/train.jsonl", "go_emotions/test.jsonl", "f1", rows=3000)
    return {
        **drawn,
        **{f"base-{name}": work._replace(model=BASE) for name, work in drawn.items() if (work.rows or 0) <= 200},
        **{f"rent-{units}": rent._replace(units=units) for units in ("own", "standardised")},
        **{f"STS-B-{units}": Work(STUDENT, *stsb, "spearman", units=units) for units in ("thousands", "standardised")},
        "banking77-2": Work(STUDENT, *banking, per_class=2),
        "banking77": Work(STUDENT, *banking),
        "banking77-calibrated": Work(STUDENT, *banking, flags=(("calibrate", True),)),
        "banking77-10": Work(STUDENT, *banking, per_class=10),
        "mpnet-banking77-10": Work(MPNET, *banking, per_class=10),
        "SST-2-50": Work(STUDENT, *sst2, per_class=50),
        "tiny-SST-2": Work(tiny, *sst2),
        "tiny-MRPC": Work(tiny, *mrpc, flags=columns),
        "tiny-STS-B": Work(tiny, *stsb, "spearman"),
        "tiny-CoNLL": Work(tiny, "conll2003/eng.train", "conll2003/eng.testa", "f1", "run_tagger"),
        "tiny-brands": Work(tiny, *brands, "f1", "run_tagger"),
        "tiny-SQuAD": Work(tiny, "squad_v1.1/train-slice.json", "squad_v1.1/dev-v1.1.json", "f1", "run_squad"),
        "base-MRPC": Work(BASE, *mrpc, flags=(*columns, ("dtype", "auto"))),
    }


def read(path: pathlib.Path) -> pd.DataFrame:
    if path.suffix == ".jsonl":
        return pd.read_json(path, lines=True)
    table = pd.read_csv(path) if path.suffix == ".csv" else pd.read_csv(path, sep="\t", quoting=3)
    table = table.rename(columns={"sentence1": "text", "sentence2": "text_b", "score": "label"})
    return table[["text", "text_b", "label"]] if "text_b" in table else table.set_axis(["text", "label"], axis=1)


def ours(work: Work, train: pathlib.Path, test: pathlib.Path, folder: pathlib.Path, recipe: str) -> Scores:
    stage = "predict" if work.tool == "run_squad" else "eval"
    flags = {"train_file": train, "do_train": True, f"{stage}_file": test, f"do_{stage}": True, **dict(work.flags)}
    subprocess.run(
        command(work.tool, init_checkpoint=work.model, output_dir=folder, recipe=recipe, **flags), check=True
    )
    lines = (line.split(" = ") for line in (folder / "eval_results.txt").read_text().splitlines())
    found = {name.removeprefix("eval_"): float(value) for name, value in lines}
    if work.units:
        found["r2"] = 1 - found["loss"] / read(test).label.var(ddof=0)
    return {name: found[name] for name in (work.metric, "macro_f1", "calibration_error", "r2") if name in found}


def linear_scores(features: Any, train: pd.DataFrame, test: pd.DataFrame, c: float) -> Scores:
    """`features` has the rows of both. Several labels get a balanced regression each."""
    fitted, scored = features[: len(train)], features[len(train) :]
    if not isinstance(train.label[0], list):
        return {"accuracy": LogisticRegression(C=c, max_iter=1000).fit(fitted, train.label).score(scored, test.label)}
    flags = MultiLabelBinarizer().fit([*train.label, *test.label])
    model = OneVsRestClassifier(LogisticRegression(C=3, class_weight="balanced", max_iter=1000))
    found, true = model.fit(fitted, flags.transform(train.label)).predict(scored), flags.transform(test.label)
    return {"f1": f1_score(true, found, average="micro"), "macro_f1": f1_score(true, found, average="macro")}


def tf_idf(train: pd.DataFrame, test: pd.DataFrame) -> Scores:
    words, characters = TfidfVectorizer(ngram_range=(1, 2)), TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5))
    features = make_union(words, characters).fit(train.text).transform([*train.text, *test.text])
    return linear_scores(features, train, test, 30)


def on_vectors(work: Work, train: pd.DataFrame, test: pd.DataFrame) -> Scores:
    """For pairs, their cosine."""
    import keras_bert as kb

    embed = kb.BertEmbedder.from_pretrained(work.model).embed
    if "text_b" in test:
        return {
            "spearman": stats.spearmanr(-paired_cosine_distances(embed(test.text), embed(test.text_b)), test.label)[0]
        }
    return linear_scores(embed([*train.text, *test.text]), train, test, 30 if work.per_class else 10)


def setfit(python: str, work: Work, train: pathlib.Path, test: pathlib.Path, folder: pathlib.Path) -> Scores:
    read(test).to_csv(folder / "test.csv", index=False)
    arguments = [python, "-m", "benchmarks.peer_setfit", work.model, str(train), str(folder / "test.csv")]
    return {"accuracy": float(subprocess.check_output(arguments, text=True).splitlines()[-1])}


def in_units(units: str, train: pathlib.Path, test: pathlib.Path, folder: pathlib.Path) -> list[pathlib.Path]:
    """Copies of the two files. If they are one file, its last fifth is the test."""
    tables = [read(train), read(test)]
    if train == test:
        tables = [tables[0][: (end := len(tables[0]) * 4 // 5)], tables[0][end:]]
    paths = [folder / "train.csv", folder / "test.csv"]
    for table, path in zip(tables, paths, strict=True):
        table.assign(label=UNITS[units](table.label, tables[0].label)).to_csv(path, index=False)
    return paths


def measure(work: Work, contender: str, draw: int, folder: pathlib.Path, peer_python: str) -> Scores:
    if (saved := folder / "scores.json").exists():
        return dict(json.loads(saved.read_text()))
    folder.mkdir(parents=True, exist_ok=True)
    train, test = (data_path(f"data/{name}") for name in (work.train, work.test))
    if work.per_class:
        drawn = read(train).groupby("label").sample(work.per_class, random_state=draw)
        drawn.to_csv(train := folder / "train.csv", index=False)
    elif work.rows:
        drawn = read(train).sample(work.rows, random_state=draw)
        drawn.to_json(train := folder / "train.jsonl", orient="records", lines=True)
        if work.metric == "accuracy":  # A small draw may lack a class.
            work = work._replace(flags=(("label_names", ",".join(sorted(set(read(test).label)))),))
    elif work.units:
        train, test = in_units(work.units, train, test, folder)
    others: dict[str, Callable[[], Scores]] = {
        "TF-IDF": lambda: tf_idf(read(train), read(test)),
        "vectors": lambda: on_vectors(work, read(train), read(test)),
        "SetFit": lambda: setfit(peer_python, work, train, test, folder),
    }
    started = time.perf_counter()
    scores = others[contender]() if contender in others else ours(work, train, test, folder / "model", contender)
    scores["seconds"] = time.perf_counter() - started
    saved.write_text(json.dumps(scores))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of work/contender, such as 'tiny-*/auto'")
    parser.add_argument("--draws", type=int, default=len(DRAWS))
    parser.add_argument("--peer_python", default=".venv-peers/bin/python")
    parser.add_argument("--output_dir", type=pathlib.Path, default="build/defaults")
    args, lines = parser.parse_args(), []
    for name, work in panel().items():
        others = ["vectors", *["TF-IDF"] * (work.metric != "spearman"), *["SetFit"] * bool(work.per_class)]
        for contender in ("auto", "original", *(others if work.per_class or work.rows else ())):
            if any(fnmatch.fnmatch(f"{name}/{contender}", pattern) for pattern in args.only):
                draws = DRAWS[: min(args.draws, work.draws)]
                folders = {draw: args.output_dir / f"{name}-{contender}-{draw}" for draw in draws}
                runs = [measure(work, contender, draw, folder, args.peer_python) for draw, folder in folders.items()]
                means = ", ".join(f"{key} {np.mean([run[key] for run in runs]):.4g}" for key in runs[0])
                lines.append(f"{name}/{contender}: {means}")
    print("\n".join(lines))


if __name__ == "__main__":
    main()

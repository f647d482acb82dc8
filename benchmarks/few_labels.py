"""MiniLM with no labels, with labels that it chose, with wrong labels, and with classes that it has never seen."""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd

import keras_bert as kb
from benchmarks.common import data_path
from benchmarks.defaults import Scores, read
from benchmarks.scores import STUDENT


def tables(name: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    train, test = (read(data_path(f"data/{name}/{split}.csv")) for split in ("train", "test"))
    return train.sample(frac=1, random_state=seed, ignore_index=True), test, sorted(set(train.label))


def accuracy(model: kb.BertClassifier, test: pd.DataFrame) -> float:
    return float(np.mean(model.classify(test.text) == test.label))


def trained(model: kb.BertClassifier, rows: pd.DataFrame) -> kb.BertClassifier:
    model.compile()
    model.fit(rows, verbose=0)
    return model


def names(name: str, seed: int) -> Scores:
    train, test, labels = tables(name, seed)
    sources = {"names alone": None, "with texts": train.text}
    build = kb.BertClassifier.from_label_names
    return {key: accuracy(build(STUDENT, labels, texts), test) for key, texts in sources.items()}


def chosen(name: str, seed: int) -> Scores:
    """Four rounds of 50. The model is trained only after the last."""
    train, test, labels = tables(name, seed)
    train, rows = train[:6000], list[int]()
    for _ in range(5):
        known = train.label.where(train.index.isin(rows))
        model = kb.BertClassifier.from_label_names(STUDENT, labels, train.text, known)
        if len(rows) < 200:
            rows += model.select_to_label(train.text, 50, train.text[rows])
    at_random = trained(kb.BertClassifier.from_pretrained(STUDENT, label_names=labels), train[:200])
    return {"chosen": accuracy(trained(model, train.loc[rows]), test), "at random, no names": accuracy(at_random, test)}


def flipped(name: str, seed: int) -> Scores:
    train, _, labels = tables(name, seed)
    rng, count, given = np.random.default_rng(seed), len(train) // 20, train.label.to_list()
    for row in range(count):
        given[row] = str(rng.choice([label for label in labels if label != given[row]]))
    found = kb.BertClassifier.from_pretrained(STUDENT, label_names=labels).find_label_errors(train.text, given)
    return {"flipped among the 5% most doubted": sum(row < count for row, _, _ in found[:count]) / count}


def withheld(name: str, seed: int) -> Scores:
    """17 classes are never trained on."""
    train, test, labels = tables(name, seed)
    known = np.random.default_rng(seed).permutation(labels)[17:].tolist()
    train, is_known = train[train.label.isin(known)], test.label.isin(known)
    unseen, rest = np.split(np.arange(len(train)), [len(train) // 10])
    model = trained(kb.BertClassifier.from_pretrained(STUDENT, label_names=known), train.iloc[rest])
    model.calibrate(train.text.iloc[unseen], train.label.iloc[unseen], target_precision=0.97)
    found = pd.Series(model.classify(test.text))
    return {
        "precision": (found == test.label)[is_known & found.notna()].mean(),
        "coverage": found[is_known].notna().mean(),
        "withheld that are handed over": found[~is_known].isna().mean(),
    }


ROWS: dict[str, Callable[[str, int], Scores]] = {each.__name__: each for each in (names, chosen, flipped, withheld)}
ALL = [*(f"{row}/banking77" for row in ROWS), "names/ag_news", "names/tweet_emotion"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=ALL, help="each as ROW/DATA_SET")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    for each in args.only:
        row, name = each.split("/")
        scores = ROWS[row](name, args.seed)
        print(f"{each}: " + ", ".join(f"{key} {value:.3f}" for key, value in scores.items()), flush=True)


if __name__ == "__main__":
    main()

"""MiniLM with no labels, with labels that it chose, with wrong labels, and with classes that it has never seen."""

import argparse
import tempfile
from collections.abc import Sequence

import keras
import numpy as np
import pandas as pd

import keras_bert as kb
from benchmarks.common import data_path
from benchmarks.defaults import DRAWS, Scores, read
from benchmarks.scores import STUDENT

POOL = 6000  # Unlabelled texts.


def tables(name: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    train, test = (read(data_path(f"data/{name}/{split}.csv")) for split in ("train", "test"))
    return train.sample(frac=1, random_state=seed, ignore_index=True), test, sorted(set(train.label))


def accuracy(model: kb.BertClassifier, test: pd.DataFrame) -> float:
    return float(np.mean(model.classify(test.text) == test.label))


def trained(model: kb.BertClassifier, rows: pd.DataFrame) -> kb.BertClassifier:
    model.compile()
    model.fit(rows, verbose=0)
    return model


def from_names(labels: list[str], train: pd.DataFrame, labelled_rows: Sequence[int] = ()) -> kb.BertClassifier:
    known = train.label.where(train.index.isin(labelled_rows))
    return kb.BertClassifier.from_label_names(STUDENT, labels, train.text[:POOL], known[:POOL])


def names_alone(name: str, seed: int) -> Scores:
    _, test, labels = tables(name, seed)
    return {"accuracy": accuracy(kb.BertClassifier.from_label_names(STUDENT, labels), test)}


def no_labels(name: str, seed: int) -> Scores:
    train, test, labels = tables(name, seed)
    return {"accuracy": accuracy(from_names(labels, train), test)}


def chosen(name: str, seed: int) -> Scores:
    """Four rounds of 50. The model is fine-tuned only after the last."""
    train, test, labels = tables(name, seed)
    rows: list[int] = []
    for _ in range(4):
        rows += from_names(labels, train, rows).select_to_label(train.text[:POOL], 50, train.text[rows])
    return {"accuracy": accuracy(trained(from_names(labels, train, rows), train.loc[rows]), test)}


def at_random(name: str, seed: int) -> Scores:
    """200 labels. Given as ids, they hide their names."""
    train, test, labels = tables(name, seed)
    keras.utils.set_random_seed(seed)
    with_names = accuracy(trained(from_names(labels, train, range(200)), train[:200]), test)
    train, test = (each.assign(label=[str(labels.index(label)) for label in each.label]) for each in (train, test))
    keras.utils.set_random_seed(seed)
    alone = kb.BertClassifier.from_pretrained(STUDENT, label_names=list(map(str, range(len(labels)))))
    return {"with names and texts": with_names, "labels alone": accuracy(trained(alone, train[:200]), test)}


def flipped(name: str, seed: int) -> Scores:
    train, _, labels = tables(name, seed)
    rng, count, given = np.random.default_rng(seed), len(train) // 20, train.label.to_list()
    for row in range(count):
        given[row] = str(rng.choice([label for label in labels if label != given[row]]))
    found = kb.BertClassifier.from_pretrained(STUDENT, label_names=labels).find_label_errors(train.text, given)
    return {"flipped among the 5% most doubted": sum(row < count for row, _, _ in found[:count]) / count}


def withheld(name: str, seed: int) -> Scores:
    """17 classes are not trained on. Then training goes on with a file of those and of 30 of the others."""
    train, test, labels = tables(name, seed)
    order = np.random.default_rng(seed).permutation(labels).tolist()
    known, next_file = order[17:], train[train.label.isin(order[:47])]
    train, is_known = train[train.label.isin(known)], test.label.isin(known)
    unseen, rest = np.split(np.arange(len(train)), [len(train) // 10])
    model = trained(kb.BertClassifier.from_pretrained(STUDENT, label_names=known), train.iloc[rest])
    model.calibrate(train.text.iloc[unseen], train.label.iloc[unseen], target_precision=0.97)
    found = pd.Series(model.classify(test.text))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        model = trained(kb.BertClassifier.from_pretrained(folder, label_names=labels), next_file)
    is_right = model.classify(test.text) == test.label
    return {
        "precision": (found == test.label)[is_known & found.notna()].mean(),
        "coverage": found[is_known].notna().mean(),
        "withheld that are handed over": found[~is_known].isna().mean(),
        "accuracy after going on": is_right.mean(),
        "on the classes that its file lacked": is_right[test.label.isin(order[47:])].mean(),
    }


ROWS = {each.__name__: each for each in (names_alone, no_labels, at_random, chosen, flipped, withheld)}
ALL = [f"{row}/banking77" for row in ROWS]
ALL += [f"{row}/{name}" for row in list(ROWS)[:3] for name in ("ag_news", "tweet_emotion")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=ALL, help="each as ROW/DATA_SET")
    parser.add_argument("--draws", type=int, nargs="+", default=DRAWS)
    args = parser.parse_args()
    for each in args.only:
        row, name = each.split("/")
        draws = args.draws[:1] if row == "names_alone" else args.draws
        for key, values in pd.DataFrame([ROWS[row](name, draw) for draw in draws]).items():
            print(f"{each}, {key}: {values.mean():.3f} from {values.round(3).tolist()}", flush=True)


if __name__ == "__main__":
    main()

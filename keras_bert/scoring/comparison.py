"""How sure a classifier's scores are, and whether it really beats another on the same rows."""

import functools
from collections.abc import Callable

import numpy as np

from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL
from keras_bert.scoring import metrics
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.scoring.metrics import Scores

MainScores = Callable[[np.ndarray, np.ndarray], Scores]  # From the true answers and the predicted ones.


def main_scores(kind: str, positive: int | None, labels: np.ndarray) -> MainScores:
    if kind == CLASSES:
        return functools.partial(metrics.accuracy_and_f1, positive=positive)
    if kind == MULTI_LABEL:
        return lambda true, found: metrics.micro_and_macro_f1(true > 0.5, found)
    return metrics.auc if set(labels) == {0, 1} else metrics.error_and_pearson


def answers(space: LabelSpace, logits: np.ndarray, among: LabelSpace) -> np.ndarray:
    """A head's class ids, flags or scores, as another numbers them. A class that it lacks is past its last."""
    if space.kind == CLASSES:
        places = [among.size if place is None else place for place in space.places_in(among)]
        return np.asarray(np.take(places, logits.argmax(1)))
    if space.kind == MULTI_LABEL:
        columns = [space.size if place is None else place for place in among.places_in(space)]
        return np.pad(logits > 0, [(0, 0), (0, 1)])[:, columns]
    return logits[:, 0]


def against(score: MainScores, true: np.ndarray, found: np.ndarray, baseline: np.ndarray) -> Scores:
    """The baseline's scores, and the differences with paired intervals: each resample has the same rows for both."""

    def differences(rows: np.ndarray) -> Scores:
        ours, theirs = (score(true[rows], each[rows]) for each in (found, baseline))
        return {f"{name}_difference": ours[name] - theirs[name] for name in ours}

    theirs = {f"baseline_{name}": value for name, value in score(true, baseline).items()}
    return theirs | differences(np.arange(len(true))) | metrics.intervals(differences, len(true))

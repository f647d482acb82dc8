"""The files that jobs write beside a model. They hold users' text, so a name that is listed here is kept out of git."""

RESULTS, LEARNING_CURVE = "eval_results.txt", "learning_curve.png"
PROBABILITIES, LABELS = "test_results.tsv", "test_labels.jsonl"
BEST_ANSWERS, NULL_ODDS = "nbest_predictions.json", "null_odds.json"
VECTORS, MATCHES = "vectors.npy", "matches.csv"
TO_LABEL, LABEL_ERRORS = "to_label.csv", "label_errors.csv"
PREDICTIONS = "predictions"  # With the extension of the file that was predicted.

OF_EVALUATION = (LEARNING_CURVE, "eval_*")
OF_PREDICTION = (PROBABILITIES, LABELS, f"{PREDICTIONS}.*", BEST_ANSWERS, NULL_ODDS, VECTORS, MATCHES)
OF_LABELLING = (TO_LABEL, LABEL_ERRORS)

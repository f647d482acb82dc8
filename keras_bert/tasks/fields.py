"""The names that tables and data sets usually give to texts and labels, likeliest first."""

PAIR_NAMES = (
    ("text_a", "text_b"),
    ("text", "text_b"),
    ("text", "text_pair"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
)
TEXT_NAMES = ("text", "sentence", "review", "comment", "content", "body", "message", "tweet", "document", "question")
LABEL_NAMES = (
    "label",
    "labels",
    "gold_label",
    "class",
    "category",
    "target",
    "sentiment",
    "intent",
    "topic",
    "score",
    "rating",
)

"""Each task model learns from plain strings."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.datafiles import squad
from keras_bert.feeding import in_memory
from keras_bert.feeding.in_memory import Data
from keras_bert.scoring import answer_spans
from keras_bert.text.strings import to_python
from keras_bert.workflows import resizing
from tests import support

FILLER = support.WORDS[:15]


def build(cls, steps=150, spread=0.05, **settings):
    config = support.config(num_hidden_layers=1, initializer_range=spread, **support.NO_DROPOUT)
    model = cls(config, tokenizer=support.tokenizer(), **settings)
    model.compile(kb.create_optimizer(1e-2, steps, bias_correction=True))
    return model


@pytest.mark.slow
def test_a_classifier_takes_lists_and_datasets_and_keeps_the_order():
    texts, labels = support.reviews()
    model = build(kb.BertClassifier, 80, num_labels=2)
    history = model.fit(texts, labels, batch_size=14, epochs=20, validation_split=0.125, verbose=0)
    assert history.history["val_accuracy"][-1] == 1 and model.label_names == ("bad", "good")
    assert model.classify(texts) == labels and model.predict([], verbose=0).shape == (0, 2)
    dataset = tf.data.Dataset.from_tensor_slices((texts, labels))
    assert model.evaluate(dataset.batch(10), verbose=0)[1] == 1
    logits = model(kb.BertPreprocessor(model.tokenizer, 16)(texts))
    for x in (texts, np.array(texts), dataset, dataset.map(lambda text, _: text).batch(7)):
        np.testing.assert_allclose(model.predict(x, verbose=0), logits, atol=1e-5)
    with pytest.raises(kb.InputError, match="label 2 is not a class id"):
        model.fit(["a"], [2])
    with pytest.raises(kb.InputError, match="for each input"):
        model.fit(["a"], [0, 1])


def test_long_texts_are_read_fewer_at_a_time(monkeypatch):
    monkeypatch.setattr(in_memory, "TEXT_BYTES_AT_ONCE", 10)
    monkeypatch.setattr(in_memory, "EXAMPLES_AT_ONCE", 3)
    texts = tf.constant(["a" * size for size in (1, 1, 1, 1, 9, 50, 6, 6)])
    for column in (texts, tf.strings.bytes_split(texts)):
        parts = [numbers.numpy().tolist() for _, numbers in in_memory.in_parts((column, tf.range(8)))]
        assert parts == [[0, 1, 2], [3, 4], [5], [6], [7]]
    assert [len(part) for part in in_memory.in_parts(texts[:0])] == [0]


def test_a_regression_label_reaches_the_loss_whole():
    model, pairs = build(kb.BertClassifier, num_labels=1), (["a cat"], ["a dog"])
    assert model.evaluate(pairs, [3.6], verbose=0) == pytest.approx(
        (model.predict(pairs, verbose=0)[0, 0] - 3.6) ** 2, rel=1e-5
    )


@pytest.mark.slow
def test_multi_label():
    texts, labels = ["cat", "dog", "cat dog", "fish"], [["c"], ["d"], ["c", "d"], []]
    model = build(kb.BertClassifier, 240, 0.3, num_labels=2, multi_label=True)
    model.fit(texts * 240, labels * 240, batch_size=4, verbose=0)
    assert model.classify(texts) == labels


def test_keras_losses_metrics_and_class_weights():
    model, ids = build(kb.BertClassifier, num_labels=2), support.id_batch([5, 7])
    model.compile(keras.optimizers.SGD(0.0), keras.losses.SparseCategoricalCrossentropy(from_logits=True), ["accuracy"])
    history = model.fit(ids, [0, 1], class_weight={0: 1, 1: 3}, verbose=0).history
    losses = -np.diag(tf.nn.log_softmax(model(ids)))
    assert history["loss"] == pytest.approx([(losses[0] + 3 * losses[1]) / 4]) and "accuracy" in history
    assert model.train_on_batch(ids, np.array([0, 1]), return_dict=True)["loss"] == pytest.approx(losses.mean())


@pytest.mark.slow
def test_windows_reach_a_deciding_sentence_beyond_token_512():
    rng = random.Random(0)
    labels = [index % 2 for index in range(232)]
    texts = [
        " ".join(rng.choices(FILLER, k=rng.randint(512, 530))) + f" a {['bad', 'good'][label]} film" for label in labels
    ]
    accuracies = []
    for max_windows in (1, 2):
        config = support.config(
            num_hidden_layers=1, num_attention_heads=1, max_position_embeddings=512, **support.NO_DROPOUT
        )
        model = kb.BertClassifier(
            config.replace(initializer_range=0.05),
            2,
            tokenizer=support.tokenizer(),
            max_seq_length=512,
            max_windows=max_windows,
        )
        model.compile(kb.create_optimizer(1e-2, 200, bias_correction=True))
        model.fit(texts[:200], labels[:200], batch_size=4, epochs=4, verbose=0)
        accuracies.append(model.evaluate(texts[200:], labels[200:], verbose=0)[1])
    assert accuracies[0] < 0.75 and accuracies[1] > 0.95


@pytest.mark.slow
def test_a_tagger_tags_every_word_of_a_long_text():
    rng, names = random.Random(0), {"ada": "B-PER", "playing": "I-PER", "paris": "B-LOC"}
    sentences = [
        " ".join(rng.choices([*FILLER[:5], "ada playing", "paris"], k=rng.randint(1, 20))).split() for _ in range(100)
    ]
    model = build(kb.BertTagger, 100, label_names=["O", "B-PER", "I-PER", "B-LOC"], max_seq_length=12)
    tags = [[names.get(word, "O") for word in words] for words in sentences]
    model.fit(sentences, tags, epochs=12, verbose=0)
    assert model.tag_words([*sentences, []]) == [*tags, []]
    assert len(model.tag_words([["\u200b", "x" * 30, "paris"]])[0]) == 3
    text = "Thé " * 40 + "Ada  playing PARIS"
    found = [(each["text"], each["label"], text[each["start"] : each["end"]]) for each in model.tag(text)]
    assert found == [("Ada  playing", "PER", "Ada  playing"), ("PARIS", "LOC", "PARIS")] and model.tag(["", "the"]) == [
        [],
        [],
    ]
    _, targets = model.encoding().unpack(model.feeder().rows(Data(sentences, tags)).given())
    assert targets["labels"].weights.numpy().sum() == sum(map(len, sentences))


def test_a_tagger_keeps_a_hyphen_or_a_point_inside_a_word():
    tokenizer = kb.BertTokenizer([*support.VOCAB, "-", "'", "東"], do_lower_case=True)
    model = kb.BertTagger(support.config(num_hidden_layers=1, vocab_size=tokenizer.vocab_size), 2, tokenizer=tokenizer)
    texts = ["Cats-a-b u.s. ada's a--b c - d e. f 東.a x-", "  y", "-z", ""]
    assert [" ".join(row) for row in model.split_words(texts)] == [
        "Cats-a-b u.s . ada ' s a - - b c - d e . f 東 . a x -",
        "y",
        "- z",
        "",
    ]
    assert model.split_words(["किताब 東京 co-op.", ""]) == [["किताब", "東", "京", "co-op", "."], []]
    with pytest.raises(kb.InputError, match="a list of words for each sentence"):
        model.tag_words(["Ada", "left"])


def test_an_answerer_cuts_answers_from_the_original_text_or_gives_none():
    rng = random.Random(0)

    def context(answer):
        return " ".join([*rng.choices(FILLER, k=rng.randint(0, 30)), answer, *rng.choices(FILLER, k=rng.randint(0, 9))])

    answers = [rng.choice(["Páris", "東", None]) for _ in range(200)]
    model = build(kb.BertQuestionAnswerer, 200, max_seq_length=20, null_threshold=0.0)
    model.fit((["where"] * 200, [context(each or "") for each in answers]), answers, epochs=10, verbose=0)
    contexts = [context("PÁRIS"), "the cat " * 30 + "cat鬱dog", context(""), ""]
    found = model.answer("where", contexts[0]), *model.answer(["where"] * 3, contexts[1:])
    assert [each["answer"] for each in found] == ["PÁRIS", "鬱", "", ""]
    assert all(text[each["start"] : each["end"]] == each["answer"] for text, each in zip(contexts, found, strict=True))


def test_the_best_spans_are_those_of_a_search_by_hand(tokenizer):
    model = build(kb.BertQuestionAnswerer, max_seq_length=14, doc_stride=4, max_answer_length=3)
    contexts = tf.constant([" ".join(support.WORDS[:20]), "cat dog"])
    windows, tokens = model.encoding().slide(tf.constant(["who is", "where"]), contexts)
    logits = np.random.default_rng(0).normal(size=(*windows.tokens.shape, 2)).astype(np.float32)
    found = answer_spans.best_spans(tf.constant(logits), windows, tokens, contexts, 3, 5)
    words, numbers = " ".join(to_python(contexts)).split(), windows.tokens.numpy()
    for row in (0, 1):
        own = np.flatnonzero(windows.rows.numpy() == row)
        scored = [
            (logits[w, s, 0] + logits[w, e, 1], " ".join(words[numbers[w, s] : numbers[w, e] + 1]))
            for w in own
            for s in np.flatnonzero(windows.owned[w])
            for e in range(s, min(s + 3, 14))
            if numbers[w, e] >= 0
        ]
        assert to_python(found.text[row][found.valid[row]]) == [
            "",
            *(text for _, text in sorted(scored, reverse=True)[:5]),
        ]
        assert float(found.start_logit[row, 0] + found.end_logit[row, 0]) == pytest.approx(logits[own, 0].sum(1).min())


@pytest.mark.parametrize("language", ["en", "de", "zh", "ar", "hi", "th", "ru", "vi"])
@pytest.mark.quick("en", "zh")
def test_answer_offsets_are_right_in_every_language(language, multilingual):
    """With logits that point at the labelled tokens, the text that comes back must be the answer."""
    path = support.shared(f"data/xquad/xquad.{language}.json")
    questions, offsets = zip(*squad.training_spans(squad.read_squad(path), path), strict=True)
    contexts = tf.constant([question.context for question in questions])
    windows, tokens = multilingual.encoding().slide(
        tf.constant([question.question for question in questions]), contexts
    )
    labels = answer_spans.span_labels(windows, tokens, tf.constant(offsets))
    logits = tf.one_hot(labels, 384, axis=1) * tf.cast(labels[:, None, :1] > 0, tf.float32)
    found = answer_spans.choose(answer_spans.best_spans(logits, windows, tokens, contexts, 128, 1), None)
    exact = 0
    for question, (start, end), text, a, b, starts, ends in zip(
        questions,
        offsets,
        to_python(found["answer"]),
        found["start"].numpy(),
        found["end"].numpy(),
        tokens.starts.numpy(),
        tokens.ends.numpy(),
        strict=True,
    ):
        touched = (ends > start) & (starts < end)
        assert text == question.context[a:b] and (a, b) == (starts[touched][0], ends[touched][-1]), question.id
        exact += text == question.answers[0][0].strip()
    assert exact / len(questions) >= 0.997  # The rest begin or end inside a token.


@pytest.fixture(scope="module")
def multilingual():
    tokenizer = kb.BertTokenizer.from_pretrained(support.hub("google-bert/bert-base-multilingual-cased"))
    return kb.BertQuestionAnswerer(
        support.config(vocab_size=tokenizer.vocab_size, max_position_embeddings=384), tokenizer=tokenizer, doc_stride=48
    )


@pytest.mark.slow
def test_multiple_choice_with_unequal_numbers_of_choices():
    rng = random.Random(0)
    choices = [rng.sample(["good", *rng.sample(FILLER, count - 1)], count) for count in [2, 3, 4] * 20]
    labels = [row.index("good") for row in choices]
    model = build(kb.BertMultipleChoice, 60)
    model.fit((["the film"] * 60, choices), labels, batch_size=10, epochs=10, verbose=0)
    assert model.choose(["the film"] * 60, choices) == labels


def test_more_positions_leave_shorter_results_unchanged(tokenizer):
    model, batch = kb.BertPretrainer(support.config(), tokenizer), support.id_batch([64, 9], 64)
    longer = resizing.with_positions(model, 150)
    support.assert_same(longer(batch), model(batch))
    assert longer(support.id_batch([150], 150))["masked_lm_logits"].shape[1] == 150


def test_a_new_word_starts_as_the_mean_of_its_pieces(data, tmp_path):
    support.command(
        "convert_checkpoint", init_checkpoint=data / "model", input_file=data / "corpus.txt", output_dir=tmp_path
    )
    old, new = (kb.BertPretrainer.from_pretrained(folder) for folder in (data / "model", tmp_path))
    assert set(new.tokenizer.vocabulary.tokens[len(support.VOCAB) :]) == {"playing", "cats"}
    [word], pieces, table = (
        new.tokenizer("playing").numpy(),
        old.tokenizer("playing").numpy(),
        old.encoder.embeddings.words.numpy(),
    )
    np.testing.assert_allclose(new.encoder.embeddings.words.numpy()[word], table[pieces].mean(0))


def test_chosen_blocks_keep_their_weights():
    model = kb.BertEncoder(support.config(num_hidden_layers=3))
    [block] = resizing.with_blocks(model, [2]).blocks
    np.testing.assert_array_equal(block.expand.kernel, model.blocks[2].expand.kernel)


@pytest.mark.slow
def test_datasets_give_what_lists_give():
    slices = tf.data.Dataset.from_tensor_slices
    classifier, pairs = build(kb.BertClassifier, label_names=["bad", "good"]), (["a cat", "a dog"], ["sat", "ran"])
    np.testing.assert_allclose(*(classifier.predict(x, verbose=0) for x in (slices(pairs), pairs)), atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="meh"):
        classifier.evaluate(slices((pairs[0], ["good", "meh"])), verbose=0)

    tagger, padded = build(kb.BertTagger, label_names=["O", "B-A"]), [["ada", "sat"], ["cats", ""]]
    expected = tagger.evaluate([["ada", "sat"], ["cats"]], [["B-A", "O"], ["O"]], verbose=0)
    tagged = slices((padded, [["B-A", "O"], ["O", ""]])).batch(2)
    assert tagger.evaluate(tagged, verbose=0) == pytest.approx(expected)
    np.testing.assert_allclose(*(tagger.predict(x, verbose=0) for x in (tagged, ["ada sat", "cats"])), atol=1e-6)

    answerer, texts = build(kb.BertQuestionAnswerer), (["who"], ["é ada sat"])
    answers = {"text": ["ada"], "answer_start": [2]}
    expected = answerer.evaluate(texts, [(2, 5)], verbose=0)
    assert answerer.evaluate(slices((texts, answers)), verbose=0) == pytest.approx(expected)
    assert answerer.evaluate(texts, [answers], verbose=0) == pytest.approx(expected)


@pytest.mark.slow
def test_training_past_the_end_of_the_schedule_is_warned_of(caplog):
    model = build(kb.BertClassifier, 2, label_names=["bad", "good"])
    model.fit(["a", "b"], ["bad", "good"], epochs=2, class_weight={"good": 2}, verbose=0)
    assert "learning rate is 0" not in caplog.text
    model.fit(["a", "b"], ["bad", "good"], verbose=0)
    assert "reach update 3, but the learning rate is 0 from update 2" in caplog.text

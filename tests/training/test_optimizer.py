import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from tests import support


def by_hand(start, gradients, decayed, lamb, corrected):
    """The original's rule, with a peak rate of 0.01, 5 steps of warm-up and 25 in all."""
    w = [value.astype(np.float64) for value in start]
    m, v = [0 * value for value in w], [0 * value for value in w]
    for t, step in enumerate(gradients):
        rate = 0.01 * (t / 5 if t < 5 else 1 - t / 25)
        scale = 1 / max(np.sqrt(sum(np.sum(g**2) for g in step)), 1)
        for i, g in enumerate(step):
            m[i], v[i] = 0.9 * m[i] + 0.1 * g * scale, 0.999 * v[i] + 0.001 * (g * scale) ** 2
            c1, c2 = (1 - 0.9 ** (t + 1), 1 - 0.999 ** (t + 1)) if corrected else (1, 1)
            update = m[i] / c1 / (np.sqrt(v[i] / c2) + 1e-6) + (0.01 * w[i] if decayed[i] else 0)
            trust = np.linalg.norm(w[i]) / np.linalg.norm(update) if lamb and decayed[i] else 1
            w[i] = w[i] - rate * trust * update
    return w


@pytest.mark.parametrize("name, corrected", [("adam", None), ("adam", True), ("lamb", None)])
def test_twenty_steps_match_the_rule_in_numpy(name, corrected):
    rng = np.random.default_rng(0)
    start = [rng.normal(size=shape).astype(np.float32) for shape in [(3, 4), (4,), (4,)]]
    gradients = [[(rng.normal(size=w.shape) * 10.0 ** -(t % 6)).astype(np.float32) for w in start] for t in range(20)]
    variables = [
        keras.Variable(value, name=leaf) for value, leaf in zip(start, ["kernel", "bias", "gamma"], strict=True)
    ]
    optimizer = kb.create_optimizer(0.01, 25, 5, name, corrected)
    for step in gradients:
        optimizer.apply(list(map(tf.constant, step)), variables)
    expected = by_hand(start, gradients, [True, False, False], name == "lamb", corrected or name == "lamb")
    for variable, value in zip(variables, expected, strict=True):
        np.testing.assert_allclose(variable.numpy(), value, atol=5e-6)


def test_only_kernels_and_embeddings_decay():
    model = kb.BertPretrainer(support.config())
    for variable in model.weights:
        variable.assign(tf.ones_like(variable))
    kb.create_optimizer(0.1, 10, 0, weight_decay=5.0).apply(
        [tf.zeros_like(each) for each in model.weights], model.weights
    )
    for name, value in support.weights_of(model).items():
        np.testing.assert_allclose(
            value, 1 if "LayerNorm" in name or name.endswith("bias") else 0.5, rtol=1e-6, err_msg=name
        )


def muon_by_hand(w, gradients):
    """Nesterov momentum, then three Newton-Schulz steps, written as a polynomial of the singular values."""
    w, momentum = w.astype(np.float64), 0
    for t, gradient in enumerate(gradients):
        momentum = 0.9 * momentum + gradient
        u, s, vt = np.linalg.svd(gradient + 0.9 * momentum, full_matrices=False)
        s /= np.linalg.norm(s)
        for _ in range(3):
            s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
        rate = 0.01 * (t / 5 if t < 5 else min((1 - t / 25) / 0.5, 1))
        w -= rate * (np.sqrt(max(w.shape)) * (u * s) @ vt + 0.01 * w)
    return w


def test_muon_moves_the_blocks_matrices_by_its_rule_and_the_rest_as_adam_does():
    rng = np.random.default_rng(0)
    model = kb.BertPretrainer(support.config(num_hidden_layers=1))
    twin, start = model.copy(), [each.numpy() for each in model.weights]
    gradients = [[rng.normal(size=w.shape).astype(np.float32) for w in start] for _ in range(20)]
    settings = {"decay_proportion": 0.5, "max_grad_norm": None}
    muon = kb.create_optimizer(0.01, 25, 5, "muon", **settings)
    adam = kb.create_optimizer(0.01, 25, 5, bias_correction=True, beta_2=0.98, **settings)
    for optimizer, owner in ((muon, model), (adam, twin)):
        optimizer.build(owner.weights)
        update = tf.function(lambda step, optimizer=optimizer, owner=owner: optimizer.apply(step, owner.weights))
        for step in gradients:
            update(list(map(tf.constant, step)))
    matrices = {id(each) for each in model.encoder.blocks[0].weights if each.ndim == 2}
    assert len(matrices) == 4
    for index, (variable, on_adam) in enumerate(zip(model.weights, twin.weights, strict=True)):
        is_muon = id(variable) in matrices
        expected = muon_by_hand(start[index], [step[index] for step in gradients]) if is_muon else on_adam
        np.testing.assert_allclose(variable, expected, atol=1e-5, err_msg=variable.path)


def test_muon_refuses_a_model_whose_blocks_do_not_train():
    with pytest.raises(kb.InputError, match="none is being trained"):
        kb.create_optimizer(0.01, optimizer="muon").build([keras.Variable(np.ones((2, 2)), name="kernel")])

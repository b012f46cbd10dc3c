import jax
import jax.numpy as jnp
import numpy as np

from tomo_jax.adaptation.graph import CrossAttention, pass_messages
from tomo_jax.adaptation.memory_bank import MemoryBank
from tomo_jax.adaptation.nodes import NodeSampler
from tomo_jax.adaptation.pseudo_labels import PseudoLabeller
from tomo_jax.adaptation.term import MEMORY, View
from tomo_jax.anatomy.counts import usual_counts
from tomo_jax.models.head import Boxes, Candidates


def test_messages_follow_the_weighted_edges():
    rng = np.random.default_rng(0)
    nodes, edges = rng.normal(size=(2, 3, 5, 4)), rng.normal(size=(2, 3, 5, 5))
    received = pass_messages(jnp.asarray(nodes), jnp.asarray(edges))
    np.testing.assert_allclose(received, edges @ nodes, atol=1e-5)


def test_attention_reads_the_other_images_present_nodes_only():
    nodes, others = jax.random.normal(jax.random.key(0), (2, 1, 3, 8))
    present = jnp.array([[True, True, False]])
    result, weights = CrossAttention().init_with_output(jax.random.key(1), nodes, others, present)

    def with_changed(index):
        return CrossAttention().apply(weights, nodes, others.at[0, index].add(5), present)

    np.testing.assert_array_equal(with_changed(2), result)
    assert not np.allclose(with_changed(1), result, atol=1e-2)


def test_the_bank_averages_what_it_sees_and_leaves_absent_classes_unused():
    bank, present = MemoryBank(momentum=0.6), jnp.array([[True, False], [False, False]])
    memory = bank.init(jax.random.key(0), jnp.ones((2, 2, 1)), present)
    history = []
    for value in (2.0, 4.0, 8.0):
        centroids = jnp.full((2, 2, 1), 99.0).at[0, 0].set(value)
        (values, seen), memory = bank.apply(memory, centroids, present, mutable=MEMORY)
        history.append(values[:, 0])
    np.testing.assert_allclose(history, [[2, 0], [3, 0], [0.6 * 3 + 0.4 * 8, 0]], rtol=1e-6)
    assert seen.tolist() == [True, False]


def test_nodes_lie_inside_their_classs_boxes_from_deep_to_shallow():
    def coordinates(stride):
        y, x = (np.mgrid[: 128 // stride, : 128 // stride] + 0.5) * stride
        return jnp.stack([x, y, np.full_like(x, stride)], -1)[None]

    boxes = Boxes(
        jnp.array([[[20, 30, 60, 50], [0, 0, 0, 0], [70, 70, 90, 110.0]]]),
        jnp.array([[1, 0, 1]]),
        jnp.array([[0.5, 0, 0.9]]),
    )
    view = View({stride: coordinates(stride) for stride in (8, 16, 32)}, None, boxes)
    features, weights = NodeSampler(classes=2, slots=2, grids=(1, 2))(view)
    np.testing.assert_allclose(weights, [[[0, 0], [0.9, 0.5]]])
    expected = [[40, 40, 16], [30, 35, 8], [50, 35, 8], [30, 45, 8], [50, 45, 8]]
    np.testing.assert_allclose(features[0, 1, 1], expected, atol=1e-4)


def test_pseudo_labels_wait_for_the_burn_in_then_ramp_up():
    candidates = Candidates(jnp.array([[[[0, 0, 9, 9.0]]]]), jnp.array([[[0.8]]]))
    labeller = PseudoLabeller((1,), threshold=0.5, burn_in_steps=10, ramp_steps=4)
    weights = [
        labeller(candidates, jnp.array(step)).scores[0, 0] for step in (0, 9, 10, 11, 13, 99)
    ]
    np.testing.assert_allclose(weights, [0, 0, 0.2, 0.4, 0.8, 0.8], atol=1e-6)


def test_usual_counts_keep_pairs_and_ignore_a_doubled_label():
    images = [["rib", "rib", "heart"]] * 30 + [["rib", "heart"]] * 69 + [["heart", "heart"]]
    assert usual_counts(images, ["heart", "rib", "absent"]) == (1, 2, 0)

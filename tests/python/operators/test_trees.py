"""Tree ensembles, with every kind of node."""

import numpy as np
import pytest
from graphs import F32, build, load, noise, op, value
from texts import assert_as_onnxruntime

from headrace import errors

TESTS = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
LEVELS = F32([-np.inf, -1, -0.0, 0.5, 1, np.inf])


def random_trees(random, tests, count=19, depth=5):
    nodes, votes = [], []

    def grow(tree, name, depth):
        if depth == 0 or random.rand() < 0.2:
            nodes.append((tree, name, "LEAF", 0, 0.0, 0, 0, 0))
            votes.extend((tree, name, int(t), random.randn()) for t in random.permutation(3)[:2])
            return
        split = (f"BRANCH_{random.choice(tests)}", random.randint(4), float(random.choice(LEVELS)))
        nodes.append((tree, name, *split, random.randint(2), 2 * name + 1, 2 * name + 2))
        grow(tree, 2 * name + 1, depth - 1)
        grow(tree, 2 * name + 2, depth - 1)

    for tree in range(count):
        grow(tree, 0, depth)
    names = (
        "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    )
    lists = {f"nodes_{name}": column for name, column in zip(names.split(), zip(*nodes))}
    names = "treeids nodeids ids weights"
    return lists | {f"target_{name}": column for name, column in zip(names.split(), zip(*votes))}


def regressor(**attributes):
    node = op("TreeEnsembleRegressor", "x", "y", domain="ai.onnx.ml", n_targets=3, **attributes)
    return build([node], [value("x", ["n", "f"])], [value("y")])


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("tests", [TESTS[:1], TESTS[:4], TESTS], ids=len)
def test_every_test_at_its_threshold_and_at_nan(provider, tests, aggregate):
    random = np.random.RandomState(len(tests))
    model = regressor(
        aggregate_function=aggregate, base_values=[1.0, 2.0, 3.0], **random_trees(random, tests)
    )
    calls = [
        {"x": random.choice(levels, (rows, 4))}
        for levels in (LEVELS, np.append(LEVELS, F32("nan")))
        for rows in (1, 8, 603, 1030)
    ]
    assert_as_onnxruntime(model, provider, *calls)


@pytest.mark.parametrize("transform", ["SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_post_transforms(provider, transform):
    trees = random_trees(np.random.RandomState(4), TESTS, count=1, depth=1)
    trees["target_weights"] = [
        abs(np.tanh(weight)) * 0.9 + 0.05 for weight in trees["target_weights"]
    ]
    model = regressor(post_transform=transform, **trees)
    assert_as_onnxruntime(model, provider, {"x": noise(1, 30, 4)}, tolerance=1e-3)


@pytest.mark.parametrize(
    ("name", "entry", "error", "message"),
    [
        ("nodes_truenodeids", 0, errors.InvalidGraph, "a tree has a cycle"),
        ("nodes_truenodeids", 999, errors.InvalidGraph, "tree 0 has no node 999"),
        ("nodes_featureids", -1, errors.InvalidGraph, "feature -1"),
        ("nodes_featureids", 4, errors.InvalidArgument, "has 4 features, but the trees read 5"),
        ("target_ids", 3, errors.InvalidGraph, "target 3, but there are 3"),
    ],
)
def test_a_broken_tree_is_named(name, entry, error, message):
    trees = random_trees(np.random.RandomState(1), TESTS)
    trees[name] = [entry, *trees[name][1:]]
    with pytest.raises(error, match=message):
        load(regressor(**trees)).run(None, {"x": noise(1, 2, 4)})

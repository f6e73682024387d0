"""The benchmark's six models, from both of PyTorch's exporters, against PyTorch."""

import functools
import itertools

import numpy as np
import pytest

pytestmark = pytest.mark.full

BERT_LAYERS = 12


@functools.lru_cache(maxsize=1)
def framework_model(name):
    import workloads

    return workloads.build(name)


@pytest.fixture(params=["trace", "dynamo"])
def load(request, exports, load_strictly):
    return lambda name: load_strictly(exports.exported(name, request.param))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("bert", [(1, 128), (3, 37)]),
        ("minilm", [(1, 32), (64, 128), (2, 512)]),
        ("gpt2", [(1, 1, 255), (1, 128, 16), (2, 5, 7)]),
        ("vit", [(1,), (3,)]),
        ("resnet50", [(1,), (3,)]),
        ("mobilenetv2", [(1,), (3,)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_matches_pytorch(exports, load, name, shapes):
    session = load(name)
    for shape in shapes:
        feed, want = exports.sample(name, framework_model(name), shape)
        error = exports.relative_error(session.run(None, feed), want)
        print(f"{name} {shape}: {error:.1e}")
        assert error < exports.tolerance(name), shape
    assert session.statistics().programs_compiled == 1


def test_bert_is_one_small_program_for_every_shape(exports, load):
    session = load("bert")
    shapes = list(itertools.product(range(1, 6), [*range(1, 38), 63, 64, 65]))
    assert (shapes[0], len(shapes)) == ((1, 1), 200)
    for shape in shapes:
        feed, want = exports.sample("bert", framework_model("bert"), shape)
        assert exports.relative_error(session.run(None, feed), want) < 1e-4, shape
        plan = session.inspect({name: x.shape for name, x in feed.items()})
        assert plan.complete, "no size is read back from a tensor"
        assert len(plan.kernels) <= 10 * BERT_LAYERS
        # Looking up the token types is the model's only work on integers that is not about shapes.
        on_integers = [k.node for k in plan.kernels if k.dtype == "int64"]
        assert [node for node in on_integers if not node.startswith("GatherElements")] == []
    assert session.statistics().programs_compiled == 1


def test_gpt2_is_one_program_from_an_empty_cache_to_256_tokens(exports, load):
    import torch

    tokens = np.random.default_rng(0).integers(0, 50000, (1, 256))
    with torch.no_grad():
        want = framework_model("gpt2").model(torch.from_numpy(tokens)).logits.numpy()

    session = load("gpt2")
    names = [declared.name for declared in session.get_inputs()]
    cache = [np.empty((1, 12, 0, 64), np.float32)] * (len(names) - 1)
    for position in range(256):
        feed = dict(zip(names, [tokens[:, [position]], *cache]))
        logits, *cache = session.run(None, feed)
        assert exports.relative_error([logits], [want[:, position]]) < 1e-4, position
    assert cache[0].shape == (1, 12, 256, 64)
    assert session.statistics().programs_compiled == 1

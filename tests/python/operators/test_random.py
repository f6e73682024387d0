"""Random operators, by their distributions."""

import math

import numpy as np
import pytest
from graphs import F32, build, load, op, value

N = 200_000


def session_for(provider, kind, dtype=F32, **attributes):
    result = value("y", None, np.int32 if kind == "Multinomial" else dtype)
    return load(
        build([op(kind, "x", "y", **attributes)], [value("x", None, dtype)], [result]), provider
    )


def assert_distributed_as(draws, cumulative):
    """Kolmogorov and Smirnov's test, which a right distribution fails once in 10^10."""
    expected = cumulative(np.sort(draws.astype(np.float64).ravel()))
    assert abs(expected - np.arange(draws.size) / draws.size).max() < 3.5 / math.sqrt(draws.size)


@pytest.mark.parametrize("dtype", [np.float16, F32, np.float64])
def test_uniform_and_normal(provider, dtype):
    feeds = {"x": np.zeros((2, N // 2), dtype)}
    (uniform,) = session_for(provider, "RandomUniformLike", dtype).run(None, feeds)
    assert (uniform.shape, uniform.dtype) == ((2, N // 2), dtype)
    assert 0 <= uniform.min() <= uniform.max() < 1
    assert_distributed_as(uniform, lambda x: x)
    (normal,) = session_for(provider, "RandomNormalLike", dtype, mean=1.0, scale=3.0).run(
        None, feeds
    )
    assert_distributed_as(normal, np.vectorize(lambda x: (1 + math.erf((x - 1) / 3 / 2**0.5)) / 2))
    flat = normal.astype(np.float64).ravel()
    assert abs(np.corrcoef(flat[1:], flat[:-1])[0, 1]) < 6 / math.sqrt(N)


def test_two_nodes_draw_apart(provider):
    nodes = [op("RandomUniform", "", name, shape=[N], low=-2.0, high=6.0) for name in "ab"]
    a, b = load(build(nodes, [], [value("a"), value("b")]), provider).run(None, {})
    assert_distributed_as(a, lambda x: (x + 2) / 8)
    assert abs(np.corrcoef(a, b)[0, 1]) < 6 / math.sqrt(N)


def test_multinomial(provider):
    chances = F32([[0.1, 0, 0.6, 0.3], [0, 0.5, 0.5, 0]])
    with np.errstate(divide="ignore"):
        feeds = {"x": np.log(chances) + 50}
    (draws,) = session_for(provider, "Multinomial", sample_size=N).run(None, feeds)
    shares = np.array([np.bincount(row, minlength=4) for row in draws]) / N
    assert (abs(shares - chances) <= 6 * np.sqrt(chances * (1 - chances) / N)).all()


def test_a_seed_repeats_the_series_of_calls_on_any_provider(provider):
    def series(where, **attributes):
        session = session_for(where, "RandomUniformLike", **attributes)
        return [session.run(None, {"x": np.zeros(8, F32)})[0].tolist() for _ in range(3)]

    seeded = series(provider, seed=3.0)
    assert seeded == series("CPUExecutionProvider", seed=3.0) != series(provider, seed=4.0)
    assert seeded[0] != seeded[1] != seeded[2]
    assert series(provider) != series(provider)

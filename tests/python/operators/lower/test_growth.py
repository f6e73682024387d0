"""Compiled code must level off: it follows neither the paths taken nor the values fed."""

import ctypes
import re
import time
from pathlib import Path

import numpy as np
import pytest
from graphs import F32, assert_same, build, i64, load, noise, op, value
from onnx import helper
from texts import parse

import large_graphs
from headrace import RunOptions, errors

MB = 2**20


def programs(session):
    return session.statistics().programs_compiled


def run_samples(session, graph, seeds):
    for seed in seeds:
        feed, wanted = graph.sample(np.random.default_rng(seed))
        np.testing.assert_allclose(session.run(None, feed)[0], wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "count", "most_programs"),
    [
        (large_graphs.gated_blocks, 60, 2 * 60 + 1),
        (large_graphs.squeezes, 20, 3 * 20),
        (large_graphs.filters, 40, 2 * 40),
        (large_graphs.growing_list, 40, 2 * 40),
        (large_graphs.wide_join, 300, 1),
        (large_graphs.unrolled_scan, 300, 1),
    ],
    ids=lambda argument: getattr(argument, "__name__", None),
)
def test_programs_follow_the_nodes_and_not_the_paths(provider, family, count, most_programs):
    graph = family(count)
    session = load(graph.model, provider)
    run_samples(session, graph, range(60))
    assert programs(session) <= most_programs


def test_arena_shrinkage_keeps_the_code_of_other_paths(provider):
    graph = large_graphs.gated_blocks(4)
    session = load(graph.model, provider)
    feeds = [graph.sample(np.random.default_rng(seed))[0] for seed in range(8)]
    options = RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    for feed in 3 * feeds:
        session.run(None, feed)
    compiled = programs(session)

    for feed in feeds:
        session.run(None, feed, options)
    assert programs(session) == compiled


@pytest.mark.parametrize("family", large_graphs.FAMILIES)
def test_compiling_takes_time_in_proportion(family):
    def seconds(count):
        graph = family(count)
        source, start = graph.model.SerializeToString(), time.process_time()
        run_samples(load(source, intra_op_num_threads=1), graph, [0])
        return time.process_time() - start

    # The square would be 64.
    assert min(seconds(1600) for _ in range(2)) < 24 * min(seconds(200) for _ in range(2))


def branch(kind, inputs, output):
    return helper.make_graph([op(kind, inputs, output)], output, [], [value(output)])


def test_a_constant_that_depends_on_the_path_becomes_data(provider):
    count = 12
    nodes, weights = [], {"v0": F32([0])}
    for i in range(count):
        weights |= {f"i{i}": np.int64(i), f"bit{i}": F32(2**i)}
        branches = {
            "then_branch": branch("Add", f"v{i} bit{i}", f"set{i}"),
            "else_branch": branch("Identity", f"v{i}", f"same{i}"),
        }
        nodes += [op("Gather", f"bits i{i}", f"c{i}"), op("If", f"c{i}", f"v{i + 1}", **branches)]
    model = build(nodes, [value("bits", [count], bool)], [value(f"v{count}")], weights)
    session = load(model, provider)
    for number in np.random.default_rng(0).integers(0, 2**count, 200):
        bits = (number >> np.arange(count) & 1).astype(bool)
        assert_same(session.run(None, {"bits": bits}), [F32([number])])
    assert programs(session) < 10 * count


def gated(count, then_node, else_node):
    """Ifs on the elements of `gates`. Each branch is a kind and its inputs, and gives `y{i}`."""
    nodes = []
    for i in range(count):
        sides = {"then_branch": then_node(i), "else_branch": else_node(i)}
        branches = {side: branch(*node, f"{side}{i}") for side, node in sides.items()}
        nodes += [op("Gather", f"gates i{i}", f"c{i}"), op("If", f"c{i}", f"y{i}", **branches)]
    return nodes, {f"i{i}": np.int64(i) for i in range(count)}


def assert_settles(session, count, x, wanted):
    """Each call takes a new path, yet the last hundred hardly compile."""
    random = np.random.default_rng(0)
    for call in range(500):
        if call == 400:
            settled = programs(session)
        gates = random.random(count) < 0.5
        got = session.run(None, {"x": x, "gates": gates})
        assert_same(got[0] if isinstance(got[0], list) else got, wanted(gates), 1e-3)
    assert programs(session) - settled < 20


def gated_model(nodes, weights, x, count, outputs):
    return build(nodes, [value("x", x.shape), value("gates", [count], bool)], outputs, weights)


@pytest.mark.parametrize("is_one_reader", [False, True])
def test_ifs_that_choose_large_constants(provider, is_one_reader):
    count, x = 16, noise(0, 2, 40)
    pairs = noise(1, count, 2, 40, 40) / 6
    nodes, weights = gated(count, lambda i: ("Identity", f"a{i}"), lambda i: ("Identity", f"b{i}"))
    for i, (b, a) in enumerate(pairs):
        weights |= {f"a{i}": a, f"b{i}": b}
    if is_one_reader:
        chosen = " ".join(f"y{i}" for i in range(count))
        nodes += [op("Concat", chosen, "w", axis=1), op("MatMul", "x w", f"x{count}")]
    else:
        nodes += [op("MatMul", f"x{i or ''} y{i}", f"x{i + 1}") for i in range(count)]

    def wanted(gates):
        chosen = pairs[np.arange(count), gates.astype(int)]
        return [x @ np.hstack(chosen) if is_one_reader else np.linalg.multi_dot([x, *chosen])]

    session = load(gated_model(nodes, weights, x, count, [value(f"x{count}")]), provider)
    assert_settles(session, count, x, wanted)


def test_ifs_that_transform_a_large_constant(provider):
    count, x, w = 12, noise(0, 2, 40), noise(1, 40, 40)
    nodes, weights = gated(count, lambda i: ("Sin", f"y{i - 1}"), lambda i: ("Neg", f"y{i - 1}"))
    nodes.append(op("MatMul", f"x y{count - 1}", "z"))

    def wanted(gates):
        transformed = w
        for gate in gates:
            transformed = np.sin(transformed) if gate else -transformed
        return [x @ transformed]

    session = load(gated_model(nodes, weights | {"y-1": w}, x, count, [value("z")]), provider)
    assert_settles(session, count, x, wanted)


@pytest.mark.parametrize("reader", ["Sum", "Mean", "Max", "SequenceConstruct", "outputs"])
def test_one_reader_of_many_ranks(provider, reader):
    count, x = 16, noise(0, 3)
    nodes, weights = gated(count, lambda _: ("Neg", "x"), lambda _: ("Unsqueeze", "x first"))
    names = [f"y{i}" for i in range(count)]
    if reader == "outputs":
        outputs = [value(name) for name in names]
    else:
        nodes.append(op(reader, " ".join(names), "z"))
        is_list = reader == "SequenceConstruct"
        outputs = [helper.make_tensor_sequence_value_info("z", 1, None) if is_list else value("z")]

    def wanted(gates):
        values = [-x if gate else x[None] for gate in gates]
        combine = {"Sum": np.sum, "Mean": np.mean, "Max": np.max}.get(reader)
        return [combine(np.broadcast_arrays(*values), axis=0)] if combine else values

    session = load(gated_model(nodes, weights | {"first": i64(0)}, x, count, outputs), provider)
    assert_settles(session, count, x, wanted)


def heap_bytes():
    class Usage(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Usage
    mapped, in_use = 4, 7
    return sum(mallinfo2().counts[field] for field in (mapped, in_use))


@pytest.mark.parametrize(
    ("family", "count"), [(large_graphs.ragged_loop, 30), (large_graphs.ragged_list, 260)]
)
def test_memory_levels_off_though_every_call_compiles(family, count):
    graph = family(count)
    session = load(graph.model)
    run_samples(session, graph, range(200))
    before, compiled = heap_bytes(), programs(session)
    run_samples(session, graph, range(200, 600))
    assert programs(session) - compiled >= 390
    assert heap_bytes() - before < 16 * MB


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def test_an_input_is_not_staged_for_each_segment(provider):
    session = load(large_graphs.filters(300).model, provider)
    x = np.where(noise(0, 300, 2000) > 2, F32(1), F32(-1))
    session.run(None, {"x": x})
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak.
    before = peak_bytes()
    assert_same(session.run(None, {"x": x})[0], x[x > 0])
    assert peak_bytes() - before < 64 * MB


def test_the_code_of_thousands_of_segments_is_kept():
    graph = large_graphs.squeezes(2000)
    session = load(graph.model)
    run_samples(session, graph, range(30))
    assert programs(session) <= 2 * 2000 + 1


def test_a_list_of_thousands_of_items_grows_at_run_time():
    count = 4200
    nodes = [op("SequenceConstruct", "x0", "q0")]
    for i in range(count):
        nodes += [
            op("Neg", f"x{i}", f"x{i + 1}"),
            op("SequenceInsert", f"q{i} x{i + 1}", f"q{i + 1}"),
        ]
    nodes.append(op("ConcatFromSequence", f"q{count}", "y", axis=0))
    session = load(build(nodes, [value("x0", [1])], [value("y")]))
    assert_same(session.run(None, {"x0": F32([1])}), [F32((-1) ** np.arange(count + 1))])
    assert 1 < programs(session) < 200


def test_a_long_list_is_read_after_each_of_many_graph_breaks(provider):
    count = 40
    nodes = [op("SplitToSequence", "x", "rows", keepdims=0)]
    weights = {"zero": F32(0)} | {f"i{i}": np.int64(i) for i in range(count)}
    for i in range(count):
        nodes += [op("SequenceAt", f"rows i{i}", f"r{i}"), op("Greater", f"r{i} zero", f"m{i}")]
        nodes.append(op("Compress", f"r{i} m{i}", f"k{i}"))
    nodes.append(op("Concat", " ".join(f"k{i}" for i in range(count)), "y", axis=0))
    session = load(build(nodes, [value("x", [count, "n"])], [value("y")], weights), provider)
    for size in (5, 7):
        x = noise(size, count, size)
        assert_same(session.run(None, {"x": x}), [x[x > 0]])


def test_guards_that_vary_independently_are_cut_apart(provider):
    count = 16
    nodes, weights = [], {"two": i64(2), "one": F32(1), "v0": F32([0])}
    for i in range(count):
        branches = {
            "then_branch": branch("Add", f"v{i} total{i}", f"more{i}"),
            "else_branch": branch("Sub", f"v{i} total{i}", f"less{i}"),
        }
        nodes += [op("Shape", f"x{i}", f"n{i}"), op("Greater", f"n{i} two", f"c{i}")]
        nodes += [op("ReduceSum", f"x{i}", f"total{i}"), op("If", f"c{i}", f"v{i + 1}", **branches)]
    inputs = [value(f"x{i}", [None]) for i in range(count)]
    session = load(build(nodes, inputs, [value(f"v{count}")], weights), provider)
    random = np.random.default_rng(0)

    def call():
        sizes = random.integers(2, 4, count)
        feed = {f"x{i}": np.ones(size, F32) for i, size in enumerate(sizes)}
        assert_same(session.run(None, feed), [F32([np.where(sizes > 2, sizes, -sizes).sum()])])

    for _ in range(300):
        call()
    settled = programs(session)
    for _ in range(100):
        call()
    assert settled < 200 and programs(session) - settled < 10


def test_sizes_keep_their_relations_across_a_graph_break(provider):
    """An empty result is reshaped by a size of its own, two breaks later."""
    model = parse("""(float[n] x) => (float[?, ?] y) {
        hits = NonZero(x)
        size = Shape<start = 1>(hits)
        repeats = Constant<value = int64[2] {4, 1}>()
        tiled = Tile(hits, repeats)
        floats = Cast<to = 1>(tiled)
        again = NonZero(floats)
        free = Constant<value = int64[1] {-1}>()
        shape = Concat<axis = 0>(size, free)
        y = Reshape(floats, shape)
    }""")
    session = load(model, provider)
    for x in (F32([0, 1, 1]), F32([0, 0])):
        wanted = np.tile(np.nonzero(x), (4, 1)).reshape(-1, 4).astype(F32)
        assert_same(session.run(None, {"x": x}), [wanted])


def test_an_input_with_a_default_is_read_after_a_graph_break(provider):
    nodes = [op("Compress", "x keep", "kept"), op("Mul", "kept gain", "y")]
    inputs = [value("x", [3]), value("keep", [3], bool), value("gain", [1])]
    session = load(build(nodes, inputs, [value("y")], {"gain": F32([2])}), provider)
    feed = {"x": F32([1, 2, 3]), "keep": np.array([True, False, True])}
    for gain in (None, 5, None):
        given = {} if gain is None else {"gain": F32([gain])}
        assert_same(session.run(None, feed | given), [F32([1, 3]) * (gain or 2)])


def test_scales_that_change_are_data(provider):
    nodes = [op("Resize", "x _ scales", "r", mode="nearest"), op("Relu", "r", "y")]
    inputs = [value("x", [1, 2, 8, 8]), value("scales", [4])]
    session, x = load(build(nodes, inputs, [value("y")]), provider), noise(0, 1, 2, 8, 8)

    def call(times):
        (y,) = session.run(None, {"x": x, "scales": F32([1, 1, times, times + 1])})
        assert_same([y], [np.maximum(x, 0).repeat(times, 2).repeat(times + 1, 3)])

    call(2)
    first = programs(session)
    for times in range(3, 20):
        call(times)
    assert programs(session) == first
    with pytest.raises(errors.InvalidArgument, match="a scale is -3"):
        call(-3)


def test_derived_constants_stay_within_the_budget_and_are_given_back(provider):
    """A step is a guard, so each one has a Program with its own copy of 4 MB of a weight."""
    nodes = [
        op("Slice", "table zero end zero step", "rows"),
        op("Slice", "rows zero count zero", "first"),
        op("Tile", "first repeats", "w"),
        op("MatMul", "x w", "y"),
    ]
    table = noise(0, 1024, 64)
    weights = {"table": table, "zero": i64(0), "end": i64(1024), "count": i64(8)}
    weights |= {"repeats": i64(128, 16)}
    inputs = [value("x", [1, 1024]), value("step", [1], np.int64)]
    session, x = load(build(nodes, inputs, [value("y")], weights), provider), noise(1, 1, 1024)
    held = []
    for step in range(1, 31):
        wanted = x @ np.tile(table[::step][:8], (128, 16))
        assert_same(session.run(None, {"x": x, "step": i64(step)}), [wanted], 1e-3)
        held.append(session.memory().weights)
    assert 16 * MB < max(held) < 50 * MB
    session.release_memory()
    assert session.memory().weights < 5 * MB


def test_a_shape_that_has_failed_is_not_lowered_again():
    graph = large_graphs.layers(2000)
    graph.model.graph.node.append(op("Reshape", "x2000 pairs", "y"))
    graph.model.graph.output[0].name = "y"
    graph.model.graph.initializer.append(helper.make_tensor("pairs", 7, [2], [-1, 32]))
    session = load(graph.model)

    def seconds_to_fail():
        start = time.process_time()
        with pytest.raises(errors.InvalidArgument, match="cannot reshape"):
            session.run(None, {"x0": noise(0, 3, 16)})
        return time.process_time() - start

    first = seconds_to_fail()
    assert min(seconds_to_fail() for _ in range(3)) < first / 5
    assert session.run(None, {"x0": noise(0, 4, 16)})[0].shape == (2, 32)

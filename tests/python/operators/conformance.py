"""The onnx package's backend suites, and how a runtime is judged on them."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

DATA = Path(onnx.__file__).parent / "backend/test/data"
# onnx 1.24 no longer ships the two PyTorch suites.
STORED_SUITES = ["simple", "pytorch-converted", "pytorch-operator"]

# The expected values were themselves computed in the element type, rounding at every step. So
# where a case allows an absolute error, that is at least two roundings of its largest result.
ROUNDING = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "float64": 2**-52}


@dataclass
class Case:
    suite: str
    model: onnx.ModelProto
    data_sets: list
    rtol: float = 1e-3
    atol: float = 1e-7

    def feeds(self, inputs):
        weights = {weight.name for weight in self.model.graph.initializer}
        names = [value.name for value in self.model.graph.input if value.name not in weights]
        return {name: as_value(value) for name, value in zip(names, inputs)}


def as_value(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [as_value(item) for item in value]
    return None if value is None else np.asarray(value)


def read_values(folder, role, declarations):
    values = []
    for index, declared in enumerate(declarations):
        if not (path := folder / f"{role}_{index}.pb").exists():
            break
        if declared.type.HasField("sequence_type"):
            values.append(
                onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
            )
        else:
            values.append(onnx.load_tensor(path))
    return values


def read_case(folder):
    model = onnx.load(folder / "model.onnx")
    data_sets = [
        (
            read_values(data, "input", model.graph.input),
            read_values(data, "output", model.graph.output),
        )
        for data in sorted(folder.glob("test_data_set_*"))
    ]
    return Case(folder.parent.name, model, data_sets)


def collect():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.random.seed(0)
        cases = {
            case.name.removeprefix("test_"): Case(
                "node", case.model, case.data_sets, case.rtol, case.atol
            )
            for case in collect_testcases()
        }
    for suite in STORED_SUITES:
        for folder in DATA.glob(f"{suite}/test_*"):
            cases[f"{suite}/{folder.name.removeprefix('test_')}"] = read_case(folder)
    return cases


def compare(got, want, case):
    if want is None:
        assert got is None
    elif isinstance(want, list):
        assert isinstance(got, list)
        for item, wanted in zip(got, want, strict=True):
            compare(item, wanted, case)
    elif want.dtype.kind in "OU":
        assert (got.shape, got.tolist()) == (want.shape, want.tolist())
    else:
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        compare_numbers(got, want, case)


def compare_numbers(got, want, case):
    if want.dtype.name not in ROUNDING:
        exact = np.float32 if want.dtype.name.startswith("float") else want.dtype
        np.testing.assert_array_equal(got.astype(exact), want.astype(exact))
        return
    rounding = ROUNDING[want.dtype.name]
    got, want = got.astype(np.float64), want.astype(np.float64)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    floor = max(case.atol, 2 * rounding * largest) if case.atol else 0
    np.testing.assert_allclose(got, want, case.rtol, floor)


def judge_draws(name, case, session, feeds, wanted):
    """The expected values are one draw of NumPy's, so only type, shape and distribution count."""
    runs = 1000
    draws = [np.stack(output) for output in zip(*(session.run(None, feeds) for _ in range(runs)))]
    for draw, want in zip(draws, wanted, strict=True):
        assert (draw.shape[1:], draw.dtype) == (want.shape, want.dtype)
    x, *others = feeds.values()
    if name.startswith("bernoulli"):
        # The function body that spells Bernoulli out asks whether a uniform draw exceeds x.
        is_inverted = any(node.op_type == "Greater" for node in case.model.graph.node)
        chance, hits = 1 - x if is_inverted else x, draws[0]
        assert np.isin(hits, [0, 1]).all()
    else:
        chance, hits = 1 - others[0], draws[0] != 0
        np.testing.assert_allclose(draws[0], hits * x / chance, 1e-6)
        assert all(np.array_equal(mask, hits) for mask in draws[1:])
    # Six standard deviations.
    assert (
        abs(hits.mean(0) - chance) <= 6 * np.sqrt(chance * (1 - chance) / runs) + 2 / runs
    ).all()


def judge(name, case, session):
    """Raises unless the session passes the case."""
    is_random = name.startswith(("bernoulli", "training_dropout")) and "zero_ratio" not in name
    for inputs, outputs in case.data_sets:
        feeds, wanted = case.feeds(inputs), as_value(list(outputs))
        if is_random:
            judge_draws(name, case, session, feeds, wanted)
        else:
            compare(session.run(None, feeds), wanted, case)

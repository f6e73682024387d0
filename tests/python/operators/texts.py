"""Models in ONNX's text syntax, which suits subgraphs and sequences."""

import numpy as np
import onnx.parser
import onnxruntime
from graphs import CPU, load


def parse(graph, opset=21, ml_opset=3):
    imports = f'"": {opset}, "ai.onnx.ml": {ml_opset}, "com.microsoft": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {graph}")


def assert_equal_values(got, want, tolerance=1e-5):
    """Arrays, and lists and dicts of them."""
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            assert_equal_values(np.asarray(got[key]), np.asarray(want[key]), tolerance)
    elif isinstance(want, list):
        for item, wanted in zip(got, want, strict=True):
            assert_equal_values(item, wanted, tolerance)
    elif want is not None and want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def assert_as_onnxruntime(model, provider, *calls, tolerance=1e-5):
    """Makes each call on one session, and on the reference. Returns the session."""
    peer = onnxruntime.InferenceSession(model.SerializeToString(), providers=[CPU])
    session, reference = load(model, provider), load(model, reference=True)
    for feeds in calls:
        want = peer.run(None, feeds)
        assert_equal_values(session.run(None, feeds), want, tolerance)
        assert_equal_values(reference.run(None, feeds), want, tolerance)
    assert [x.type for x in session.get_outputs()] == [x.type for x in peer.get_outputs()]
    return session


def words(*items):
    return np.array(items, object)

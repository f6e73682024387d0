"""For operators that only the newest ONNX Runtime has, which a GPU machine may lack."""

from graphs import CPU, assert_same, load
from peer import one_node, plain_peer


def judge(model, provider):
    """ONNX Runtime judges the CPU, and the CPU judges a GPU."""
    return plain_peer(model) if provider == CPU else load(model, CPU)


def check_node(provider, kind, operands, **details):
    model, feed = one_node(kind, operands, **details)
    assert_same(load(model, provider).run(None, feed), judge(model, provider).run(None, feed))

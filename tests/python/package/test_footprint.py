import numpy as np
import onnx

import tiny_models


def test_memory_is_bounded_over_many_shapes(provider, run_python):
    """Buffers or plans that were kept for every shape ever seen would take about 300 MiB here."""
    grown = run_python(f"""
        import onnx.parser
        model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
            g (float[1, 1, h, w] x, float[16, 1, 3, 3] k) => (float[1, 16, 1, 1] y) {{
                c = Conv(x, k)  r = Relu(c)  y = GlobalAveragePool(r)
            }}''')
        session = headrace.InferenceSession(model.SerializeToString(), providers=["{provider}"])

        def run(h, w):
            feeds = {{"x": np.ones((1, 1, h, w), "f"), "k": np.ones((16, 1, 3, 3), "f")}}
            np.testing.assert_allclose(session.run(None, feeds)[0], 9, rtol=1e-3)

        def resident():
            with open("/proc/self/statm") as statm:
                return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        for side in (128, 128, 127, 126, 105):
            run(side, side)
        before = resident()
        for h, w in np.ndindex(20, 20):
            run(105 + h, 105 + w)
        print(resident() - before)
    """)
    assert int(grown) < 64 << 20


def test_weights_are_held_once(run_python, tmp_path):
    """Half are initializers and half are Constant nodes; 64 MiB in all."""
    matrices = [np.eye(1024, dtype=np.float32)[::-1] * (1 + i % 2) for i in range(16)]
    products = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(16))
    model = onnx.load_from_string(
        tiny_models.parse(f"(float[n, 1024] x0) => (float[n, 1024] x16) {{ {products} }}")
    )
    for i, matrix in enumerate(matrices):
        tensor = onnx.numpy_helper.from_array(matrix, f"w{i}")
        if i % 2:
            model.graph.initializer.append(tensor)
        else:
            model.graph.node.insert(
                0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
            )
    onnx.save(model, tmp_path / "model.onnx")
    grown = run_python(f"""
        def resident():
            with open("/proc/self/statm") as statm:
                return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        before = resident()
        session = headrace.InferenceSession(
            "{tmp_path}/model.onnx", providers=["CPUExecutionProvider"]
        )
        x = np.arange(1024, dtype="f")[None]
        np.testing.assert_array_equal(session.run(None, {{"x0": x}})[0], 256 * x)
        print(resident() - before)
    """)
    assert 64 << 20 < int(grown) < 88 << 20


def test_an_idle_model_uses_no_cpu(run_python):
    """Only the session's own threads are counted, since NumPy's may spin."""
    workers, nanoseconds = run_python(f"""
        import pathlib, time
        options = headrace.SessionOptions(intra_op_num_threads=3)
        session = headrace.InferenceSession(
            {tiny_models.SQUARE!r}, options, providers=["CPUExecutionProvider"]
        )
        session.run(None, {{"x": np.ones((500, 500), "f")}})

        def workers():
            tasks = pathlib.Path("/proc/self/task").iterdir()
            return [task for task in tasks if (task / "comm").read_text() == "headrace\\n"]

        def busy():
            return sum(int((task / "schedstat").read_text().split()[0]) for task in workers())

        time.sleep(0.3)
        before = busy()
        time.sleep(0.3)
        print(len(workers()), busy() - before)
    """).split()
    assert int(workers) == 2
    assert int(nanoseconds) < 3e6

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

"""Threads, fork and exit."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import headrace
from tiny_models import SQUARE, assert_same


def check_square(session, size):
    # Small integers, whose products are exact at any precision.
    x = np.random.default_rng(size).integers(-3, 4, (size, size)).astype(np.float32)
    assert_same(session.run(None, {"x": x})[0], x @ x)


def test_threads_share_a_session_across_shapes(provider):
    session = headrace.InferenceSession(SQUARE, providers=[provider])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda size: check_square(session, size), [1, 7, 64, 130, 33] * 40))


def test_threads_load_sessions_at_once(provider):
    def load_and_check(size):
        check_square(headrace.InferenceSession(SQUARE, providers=[provider]), size)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(load_and_check, range(60, 76)))


def test_run_releases_the_gil(provider):
    session = headrace.InferenceSession(SQUARE, providers=[provider])
    feed = {"x": np.ones((256, 256), np.float32)}
    session.run(None, feed)
    go, witnessed = threading.Event(), threading.Event()
    witness = threading.Thread(target=lambda: (go.wait(), witnessed.set()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now the witness can run only if this thread gives way.
    try:
        witness.start()
        go.set()
        assert any(session.run(None, feed) and witnessed.is_set() for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        witness.join()


def test_a_cpu_session_runs_on_both_sides_of_a_fork(run_python):
    printed = run_python("""
        import signal
        options = headrace.SessionOptions(intra_op_num_threads=4)
        session = headrace.InferenceSession(SQUARE, options, ["CPUExecutionProvider"])
        def corner(size):
            return session.run(None, {"x": np.ones((size, size), np.float32)})[0][-1, -1]
        corner(256)
        if os.fork() == 0:
            signal.alarm(60)
            print(corner(256), corner(300))
            del session
            sys.exit()
        print(os.wait()[1], corner(200))
    """)
    assert printed.split() == ["256.0", "300.0", "0", "200.0"]


def test_exit_with_objects_alive_and_a_run_from_atexit(provider, run_python):
    printed = run_python(f"""
        import atexit
        session = headrace.InferenceSession(SQUARE, providers=["{provider}"])
        x = np.ones((8, 8), np.float32)
        session.cycle = binding = session.io_binding()
        binding.cycle = session
        binding.bind_cpu_input("x", x)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        outputs = binding.get_outputs(), session.run(None, dict(x=x))
        atexit.register(lambda: print(session.run(None, dict(x=x))[0][0, 0]))
    """)
    assert printed == "8.0\n"


def test_exit_while_daemon_threads_run(provider, run_python):
    printed = run_python(f"""
        import threading
        session = headrace.InferenceSession(SQUARE, providers=["{provider}"])
        busy = threading.Barrier(5)
        def work(size):
            feed = dict(x=np.ones((size, size), np.float32))
            session.run(None, feed)
            busy.wait()
            while True:
                session.run(None, feed)
        for size in (2, 16, 128, 256):
            threading.Thread(target=work, args=[size], daemon=True).start()
        busy.wait()
        print("leaving")
    """)
    assert printed == "leaving\n"

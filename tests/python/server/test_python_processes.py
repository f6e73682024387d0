"""The processes of Python models: how they start, fail and end, and which code they may run."""

import json
import os
import re
import shutil
import signal
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from server_process import wait_until
from serving import PYTHON_MODELS, Server, Stream, failed_start, rows, scale, text
from tiny_models import assert_same

EXPLICIT = "--model-control-mode=explicit"
DOUBLE = (PYTHON_MODELS / "double.py").read_text()
FOREVER = "pb_utils.Logger.log_info('it' + ' hangs'), time.sleep(600)"


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rsplit(")")[-1].split()[0] != "Z"
    except OSError:
        return False


def start_hanging(server, code=FOREVER, **options):
    call = server.start_call("evaluate", {"code": text(code)}, **options)
    wait_until(lambda: "it hangs" in server.log())
    return call


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("os._exit(3)", "exited with status 3"),
        ("__import__('sys').exit(4)", "exited with status 4"),
        ("__import__('ctypes').string_at(0)", "was killed by SIGSEGV"),
        # The child holds the sockets open, and is not in the process's group.
        (
            "(os.setsid(), time.sleep(3), os._exit(0)) if os.fork() == 0 else os._exit(5)",
            "status 5",
        ),
        ("os.write(4, bytes(16))", "a message from the model's Python process failed"),
    ],
)
def test_a_process_that_dies_is_restarted(serve, repository, code, ending):
    server = serve(repository.add_python("evaluate"))
    client = server.client()
    first = client.evaluate("os.getpid()")
    with client.refuses(ending, 500):
        client.evaluate(code)
    assert client.evaluate("os.getpid()") != first
    assert not Path(f"/proc/{first}").exists()
    assert "restarting it" in server.log()


def test_a_death_fails_only_the_requests_that_were_running(serve, repository):
    server = serve(repository.add_python("evaluate"))
    process = server.client().evaluate("os.getpid()")
    running = start_hanging(server)
    waiting = [server.start_call("evaluate", {"code": text(f"{i}")}) for i in range(3)]
    server.wait_for_queue("evaluate", 3)
    os.kill(process, signal.SIGKILL)
    assert "SIGKILL" in running.exception(60).message()
    assert [call.result(60)["value"][0] for call in waiting] == [b"0", b"1", b"2"]

    process = server.client().evaluate("os.getpid()")
    os.kill(process, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{process}").exists())
    assert server.client().evaluate("1 + 1") == 2


def test_a_death_ends_open_streams(serve, repository):
    source = (PYTHON_MODELS / "count.py").read_text()
    dying = source.replace("time.sleep(pause)", "__import__('os')._exit(9)")
    repository.add_python("count").write("count/1/model.py", dying)
    with Stream(serve(repository)) as stream:
        stream.send("count", {"x": rows(first=5)})
        assert stream.next().as_numpy("y").tolist() == [[5, 6]]
        assert "exited with status 9" in stream.next().message()


def test_a_sequence_does_not_go_on_without_its_state(serve, repository):
    client = serve(repository.add_python("running_sum")).client()

    def step(sequence, **marks):
        return client.run("running_sum", {"x": np.float32([[1]])}, sequence_id=sequence, **marks)

    doomed, spared = (step(number, sequence_start=True)["process"].item() for number in (1, 2))
    assert doomed != spared
    os.kill(doomed, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{doomed}").exists())
    with client.refuses("the sequence's state was lost", 500):
        step(1)
    with client.refuses("sequence_start"):
        step(1)
    assert step(2, sequence_end=True)["y"] == 2
    assert step(1, sequence_start=True, sequence_end=True)["y"] == 1


def test_a_process_that_cannot_restart_makes_its_model_unready_until_it_can(serve, repository):
    server = serve(repository.add_python("evaluate"))
    client = server.client()
    repository.write("evaluate/1/model.py", "raise OSError('no disk')")
    with client.refuses("exited", 500):
        client.evaluate("os._exit(1)")
    with client.refuses("cannot restart: OSError: no disk", 503):
        client.evaluate("1")
    assert client.is_server_live()
    assert not client.is_model_ready("evaluate")
    repository.add_python("evaluate")
    wait_until(client.is_server_ready)
    assert client.evaluate("1") == 1


@pytest.mark.parametrize("hang", ["time.sleep(600)", "os.kill(os.getpid(), 19)", "10**10**10"])
def test_a_hang_is_ended_once_its_client_has_left(serve, repository, hang):
    server = serve(
        repository.add_python("evaluate"), "--backend-config=python,cancel-timeout-seconds=1"
    )
    call = start_hanging(
        server, f"pb_utils.Logger.log_info('it' + ' hangs'), {hang}", client_timeout=0.3
    )
    assert call.exception(60).status() == "StatusCode.DEADLINE_EXCEEDED"
    assert server.client().evaluate("1") == 1
    assert "with no client waiting" in server.log()


def test_execute_can_be_given_a_time_limit(serve, repository):
    flag = "--backend-config=python,execute-timeout-seconds=1"
    client = serve(repository.add_python("evaluate"), flag).client()
    with client.refuses("execute ran for over 1 s", 500):
        client.evaluate(FOREVER)
    assert client.evaluate("1") == 1


def test_a_forced_unload_kills_a_hanging_process(serve, repository):
    server = serve(repository.add_python("evaluate"), EXPLICIT, "--load-model=*")
    process, call = server.client().evaluate("os.getpid()"), start_hanging(server)
    server.json("/v2/repository/models/evaluate/unload", {"parameters": {"force": True}})
    assert "unloaded by force" in call.exception(60).message()
    wait_until(lambda: not is_running(process))


HANG = "pb_utils.Logger.log_info(f'{os.getpid()} hangs'), time.sleep(600)"
IMPATIENT = "--backend-config=python,cancel-timeout-seconds=1"


def add_hanging(repository, where="initialize"):
    source = "import os, time\n" + DOUBLE
    source += f"\n{HANG}" if where == "import" else f"\n    def {where}(self, _): {HANG}"
    config = """backend: "python" max_batch_size: 4
        input { name: "x" data_type: TYPE_FP32 dims: 2 }
        output { name: "y" data_type: TYPE_FP32 dims: 2 }
        model_warmup { name: "a" batch_size: 1
          inputs { key: "x" value { data_type: TYPE_FP32 dims: 2 zero_data: true } } }"""
    return repository.add("double", config=config).add_python("double", source)


def hanging_process(server, count=1):
    wait_until(lambda: server.log().count(" hangs") >= count)
    return int(re.findall(r"(\d+) hangs", server.log())[count - 1])


@pytest.mark.parametrize("where", ["import", "initialize", "execute"])
def test_a_load_that_hangs_holds_up_no_other_and_is_ended_by_force(serve, repository, where):
    add_hanging(repository, where).add("other", scale(2))
    server = serve(repository, EXPLICIT, IMPATIENT, "--model-load-thread-count=1")
    with ThreadPoolExecutor(6) as pool:
        loads = [
            pool.submit(server.error, "/v2/repository/models/double/load", {}) for _ in "123456"
        ]
        process = hanging_process(server)
        wait_until(lambda: "'double' is still loading" in server.log())
        server.client().load_model("other")
        server.client().unload_model("other")
        server.json("/v2/repository/models/double/unload", {"parameters": {"force": True}})
        assert all("failed to load" in load.result(60) for load in loads)
    assert not is_running(process)
    repository.add_python("double")
    server.client().load_model("double")
    assert_same(server.client().run("double", {"x": rows()})["y"], 2 * rows())


def test_polls_go_on_and_end_a_load_that_hangs(repository):
    with Server(repository, "--model-control-mode=poll", "--repository-poll-secs=0") as server:
        client = server.client()
        add_hanging(repository)
        process = hanging_process(server)
        repository.write("double/1/downloaded.bin", "")
        repository.add("later", scale(2))
        wait_until(lambda: client.is_model_ready("later"))
        assert is_running(process)

        repository.write("double/1/model.py", DOUBLE)
        wait_until(lambda: client.is_model_ready("double"))
        assert not is_running(process)

        add_hanging(repository)
        process = hanging_process(server, 2)
        shutil.rmtree(repository.path / "double")
        wait_until(lambda: not client.is_model_ready("double") and not is_running(process))

        add_hanging(repository)
        process = hanging_process(server, 3)
    assert not is_running(process)


def test_a_restart_that_hangs_fails_its_requests_and_is_tried_again(serve, repository):
    server = serve(repository.add_python("evaluate"), IMPATIENT)
    client = server.client()
    repository.write("evaluate/1/model.py", "import time; time.sleep(600)")
    with client.refuses("exited", 500):
        client.evaluate("os._exit(1)")
    with client.refuses("cannot restart: it took too long", 503):
        client.evaluate("1", client_timeout=60)
    assert not client.is_model_ready("evaluate")
    repository.add_python("evaluate")
    wait_until(client.is_server_ready)
    assert client.evaluate("1") == 1


def test_a_finalize_that_hangs_does_not_keep_the_server(repository):
    source = DOUBLE + "\n    def finalize(self):\n        __import__('time').sleep(600)\n"
    repository.add_python("double").write("double/1/model.py", source)
    with Server(repository, "--backend-config=python,cancel-timeout-seconds=1") as server:
        pass
    assert "finalize failed: it took too long" in server.log()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_no_process_outlives_the_server(repository, stop):
    server = Server(repository.add_python("evaluate"), "--exit-timeout-secs=0")
    child = "kept.setdefault('p', __import__('subprocess').Popen(['sleep', '600'])).pid"
    processes = server.client().evaluate(f"os.getpid(), {child}")
    # It holds the interpreter's lock, so it cannot notice anything itself.
    start_hanging(server, "pb_utils.Logger.log_info('it' + ' hangs'), 10**10**10")
    server.process.send_signal(stop)
    server.process.wait(60)
    wait_until(lambda: not any(map(is_running, processes)), 10)


def test_a_process_leaves_signals_and_secrets_to_the_server(serve, repository):
    server = serve(repository.add_python("evaluate"), environment={"HEADRACE_ADMIN_TOKEN": "s"})
    client = server.client()
    process = client.evaluate("os.getpid()")
    os.kill(process, signal.SIGTERM)
    assert client.evaluate("os.getpid(), os.getenv('HEADRACE_ADMIN_TOKEN')") == [process, None]
    opened = {path.readlink().name for path in Path(f"/proc/{process}/fd").iterdir()}
    held = {path.readlink().name for path in Path(f"/proc/{server.process.pid}/fd").iterdir()}
    assert not [name for name in opened & held if name.startswith("socket")]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_model_may_use_multiprocessing(serve, repository, method):
    client = serve(repository.add_python("evaluate")).client()
    pool = f"__import__('multiprocessing').get_context('{method}').Pool(1)"
    assert client.evaluate(f"[(p.map(abs, [-2]), p.terminate()) for p in [{pool}]]") == [
        [[2], None]
    ]


def test_only_a_python_model_needs_python(serve, repository):
    serve(repository.add("m", scale(2)), "--python=/absent").client().run("m", {"x": rows()})
    log = failed_start(repository.add_python("double"), "--python=/absent")
    assert "cannot run '/absent'" in log


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(:", "SyntaxError"),
        ("x = 1", "has no class TritonPythonModel"),
        ("import os; os._exit(7)", "exited with status 7"),
        (
            DOUBLE + "    def initialize(self, args): args['absent']",
            "KeyError: 'absent' (model.py, line",
        ),
        (
            DOUBLE + "    auto_complete_config = staticmethod(lambda c: c.set_max_batch_size(1))",
            "config.pbtxt has max_batch_size 4, but the model takes only 1",
        ),
    ],
    ids=["syntax", "class", "exit", "initialize", "auto_complete"],
)
def test_a_failed_load_says_why(repository, source, message):
    repository.add_python("double").write("double/1/model.py", source)
    log = failed_start(repository)
    assert message in log
    assert "\\x0a" not in log


def test_a_poll_reloads_changed_code_and_nothing_else(serve, repository):
    server = serve(
        repository.add_python("double"), "--model-control-mode=poll", "--repository-poll-secs=0"
    )
    repository.write("double/1/__pycache__/stale.pyc", "")
    time.sleep(0.5)
    assert server.log().count("loaded model") == 1
    repository.write("double/1/model.py", DOUBLE.replace("2 * x", "3 * x"))
    wait_until(lambda: server.client().run("double", {"x": rows()})["y"][0, 0] == 3)


@pytest.mark.parametrize("name", ["environment", "environment.tar.gz"])
def test_a_model_runs_in_its_own_environment(serve, repository, tmp_path, name):
    folder = repository.path / "evaluate/environment"
    repository.write(
        "evaluate/environment/bin/python", f'#!/bin/sh\nOWN=1 exec {sys.executable} "$@"'
    )
    repository.write("evaluate/environment/bin/activate", 'export ACTIVATED="with $# arguments"')
    (folder / "bin/python").chmod(0o755)
    if name.endswith(".gz"):
        with tarfile.open(folder.with_name(name), "w:gz") as archive:
            archive.add(folder, ".")
        shutil.rmtree(folder)
    path = f'string_value: "$$TRITON_MODEL_DIRECTORY/{name}"'
    repository.add_python(
        "evaluate", config=f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ {path} }} }}'
    )
    (scratch := tmp_path / "scratch").mkdir()
    with Server(repository, "--python=/absent", environment={"TMPDIR": str(scratch)}) as server:
        seen = server.client().evaluate("os.environ['OWN'], os.environ['ACTIVATED']")
    assert seen == ["1", "with 0 arguments"]
    assert not list(scratch.iterdir())


UPLOAD = {
    "config": json.dumps(
        {
            "max_batch_size": 4,
            "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": [2]}],
            "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": [2]}],
        }
    ),
    "files": {"file:1/model.py": DOUBLE.encode()},
}


def test_a_load_call_cannot_bring_code(serve, repository, protocol):
    repository.add_python("double").write("double/1/other.py", DOUBLE)
    client = serve(repository, EXPLICIT).client(protocol)
    for name in ("new", "double"):
        with client.refuses("a load call cannot name a Python file"):
            client.load_model(name, **UPLOAD)
    config = {"backend": "python", **json.loads(UPLOAD["config"])}
    environment = {"parameters": {"EXECUTION_ENV_PATH": {"string_value": str(repository.path)}}}
    for more in (environment, {"default_model_filename": "other.py"}):
        with client.refuses("--allow-code-upload"):
            client.load_model("double", config=json.dumps(config | more))
    client.load_model("double", config=json.dumps(config))
    assert_same(client.run("double", {"x": rows()})["y"], 2 * rows())


def test_a_flag_and_a_token_allow_it(serve, repository, protocol):
    flags = repository, EXPLICIT, "--allow-code-upload"
    for partial in ([], ["--http-restricted-api=model-repository:key=value"]):
        assert "needs HEADRACE_ADMIN_TOKEN" in failed_start(*flags, *partial, status=2)
    client = serve(*flags, environment={"HEADRACE_ADMIN_TOKEN": "secret"}).client(protocol)
    with client.refuses("restricted", 403):
        client.load_model("new", **UPLOAD)
    client.load_model("new", **UPLOAD, headers={"authorization": "Bearer secret"})
    assert_same(client.run("new", {"x": rows()})["y"], 2 * rows())


def test_requests_that_are_handed_over_together_still_run_and_fail_alone(serve, repository):
    server = serve(repository.add_python("evaluate"))
    codes = [f"len(kept.setdefault('a', [])), kept['a'].append({i})" for i in range(12)]
    codes[3], codes[7] = "1 / 0", "os._exit(1)"
    for _ in range(3):  # Only a quick model gets several at once.
        process = server.client().evaluate("os.getpid()")
    os.kill(process, signal.SIGSTOP)
    with Stream(server) as stream:
        for code in ["0"] * 20 + codes:
            stream.send("evaluate", {"code": text(code)})
        wait_until(lambda: server.metric("nv_inference_pending_request_count", "evaluate") >= 16)
        os.kill(process, signal.SIGCONT)
        answers = [stream.next() for _ in range(32)][20:]
    assert "exited with status 1" in answers.pop(7).message()
    assert "ZeroDivisionError" in answers.pop(3).message()
    counts = [json.loads(answer.as_numpy("value")[0])[0] for answer in answers]
    assert counts == [0, 1, 2, 3, 4, 5, 0, 1, 2, 3]

"""examples/score_with_ray.py on a cluster of two nodes, on loopback."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from server_process import wait_until
from tiny_models import parse

EXAMPLE = Path(__file__).parents[3] / "examples/score_with_ray.py"
FILES, ROWS = 12, 512

# Slow enough for an actor to be caught at work.
MODEL = parse("""(float[n, 4] x) => (float[n] y) {
    shape = Constant<value = int64[2] {1, 20000}>()
    axes = Constant<value = int64[1] {1}>()
    wide = Tile(x, shape)
    waves = Sin(wide)
    y = ReduceMax<keepdims = 0>(waves, axes)
}""")


@pytest.fixture
def cluster(monkeypatch):
    """Ray keeps to loopback, sends no statistics and asks no cloud where it is."""
    # Not under tmp_path, since the names of Ray's sockets would be too long.
    with tempfile.TemporaryDirectory() as home:
        # Even with statistics off, it probes for a cloud unless this file names one, and reports
        # that they are off unless it has nowhere to.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        settings = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this means loopback only.
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        ray = pytest.importorskip("ray", reason="runs in make test-scale")
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def pause_busy_scorers(paused):
    """Stops each actor that is in the middle of a block, and notes its process by its node."""
    import ray

    for actor in ray._private.state.actors().values():
        if "Scorer" not in actor["ActorClassName"] or actor["State"] != "ALIVE":
            continue
        os.kill(actor["Pid"], signal.SIGSTOP)
        if b".submit" in Path(f"/proc/{actor['Pid']}/cmdline").read_bytes():
            paused[actor["Address"]["NodeID"]] = actor["Pid"]
        else:
            os.kill(actor["Pid"], signal.SIGCONT)
    return paused


@pytest.mark.full
def test_every_row_is_scored_once_though_a_worker_node_is_killed(cluster, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    model, source, target = tmp_path / "model.onnx", tmp_path / "source", tmp_path / "target"
    model.write_bytes(MODEL)
    source.mkdir()
    x = np.random.default_rng(0).random((FILES * ROWS, 4), np.float32)
    for number, rows in enumerate(np.arange(len(x)).reshape(FILES, ROWS)):
        columns = {"id": rows, "x": list(x[rows]), "y": -rows}  # The model's output is "y" too.
        pq.write_table(pa.table(columns), source / f"{number}.parquet")

    node = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "include_dashboard": False}
    head = cluster.add_node(num_cpus=3, **node)
    worker = cluster.add_node(num_cpus=2, **node)
    cluster.connect()
    command = [sys.executable, EXAMPLE, model, source, target, f"--block-size={ROWS}"]
    paused = {}
    with subprocess.Popen(command, env={**os.environ, "RAY_ADDRESS": cluster.address}) as job:
        try:
            wait_until(lambda: len(pause_busy_scorers(paused)) == 2 or job.poll() is not None, 300)
            os.kill(paused.pop(head.node_id), signal.SIGCONT)
            # Some rows are now written, and others are with the actor that is about to die.
            wait_until(lambda: any(target.glob("*.parquet")), 300)
            assert job.poll() is None
            os.kill(paused.pop(worker.node_id), signal.SIGKILL)
            cluster.remove_node(worker, allow_graceful=False)
            assert job.wait(300) == 0
        finally:
            job.kill()
            for process in paused.values():
                os.kill(process, signal.SIGKILL)

    scored = pq.read_table(target).sort_by("id")
    np.testing.assert_array_equal(scored["id"], np.arange(len(x)))
    np.testing.assert_array_equal(scored["y"], -np.arange(len(x)))
    np.testing.assert_allclose(scored["scored_y"], np.sin(x).max(1), atol=1e-6)

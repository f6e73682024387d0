"""examples/score_with_ray.py on a cluster of two nodes, on loopback."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from server_process import wait_until
from tiny_models import parse

EXAMPLE = Path(__file__).parents[3] / "examples/score_with_ray.py"
FILES, ROWS = 40, 500

# Slow enough for the kill to come midway.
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
        clusters = pytest.importorskip("ray.cluster_utils", reason="runs in make test-scale")
        cluster = clusters.Cluster()
        try:
            yield cluster
        finally:
            cluster.shutdown()


@pytest.mark.full
def test_every_row_is_scored_once_though_a_worker_node_is_killed(cluster, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq
    import ray

    model, source, target = tmp_path / "model.onnx", tmp_path / "source", tmp_path / "target"
    model.write_bytes(MODEL)
    source.mkdir()
    x = np.random.default_rng(0).random((FILES * ROWS, 4), np.float32)
    for number, rows in enumerate(np.arange(len(x)).reshape(FILES, ROWS)):
        pq.write_table(pa.table({"id": rows, "x": list(x[rows])}), source / f"{number}.parquet")

    node = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "include_dashboard": False}
    cluster.add_node(num_cpus=3, **node)
    worker = cluster.add_node(num_cpus=2, **node)
    cluster.connect()
    command = [sys.executable, EXAMPLE, model, source, target]
    with subprocess.Popen(command, env={**os.environ, "RAY_ADDRESS": cluster.address}) as job:
        try:
            wait_until(lambda: len(list(target.glob("*"))) >= 4 or job.poll() is not None, 300)
            scorers = [
                actor
                for actor in ray._private.state.actors().values()
                if "Scorer" in actor["ActorClassName"] and actor["State"] == "ALIVE"
            ]
            assert worker.node_id in {actor["Address"]["NodeID"] for actor in scorers}
            cluster.remove_node(worker, allow_graceful=False)
            done_by_then = sum(1 for _ in target.glob("*"))
            assert job.wait(300) == 0
        finally:
            job.kill()

    assert done_by_then < len(list(target.glob("*")))
    scored = pq.read_table(target).sort_by("id")
    np.testing.assert_array_equal(scored["id"], np.arange(len(x)))
    np.testing.assert_allclose(scored["y"], np.sin(x).max(1), atol=1e-6)

"""The decoder on a Ray cluster on loopback."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

from semcam.inference.comparison import compute_relative_error, create_example_inputs
from semcam.inference.loader import open_bundle
from support.processes import find_free_port, require_module


def test_ray_engine_replica_killed_under_load_completes_all_calls(monkeypatch):
    # Ray asks the cloud where it runs, even with its statistics off. A dead proxy stops that.
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Binds only to loopback.
    ray = require_module("ray")
    ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)
    try:
        local = open_bundle(engine="cpu").load_engine("generator")
        remote = open_bundle(engine="ray").load_engine("generator")
        inputs = create_example_inputs(local, "generator")
        replica_pids = [
            actor["Pid"]
            for actor in ray._private.state.actors().values()
            if "generator" in actor["Name"] and actor["State"] == "ALIVE"
        ]
        assert len(replica_pids) == 2
        with ThreadPoolExecutor(4) as executor:
            futures = [executor.submit(remote.run, inputs) for _ in range(60)]
            futures[10].result()
            os.kill(replica_pids[0], signal.SIGKILL)
            assert not futures[-1].done()
            expected = local.run(inputs)
            for future in futures:
                assert compute_relative_error(future.result(), expected) < 1e-5
    finally:
        ray.shutdown()

"""Runs a model on the replicas of a Ray Serve deployment, to render on several machines.

Ray is an optional dependency, so it is imported where it is used.
"""

import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from semcam.errors import EngineError, InputError
from semcam.inference.bundle import MANIFEST, Bundle
from semcam.inference.loader import open_bundle
from semcam.types import Array

_TOTAL_TIMEOUT_S = 30
_ATTEMPT_TIMEOUT_S = 10
_RETRY_DELAY_S = 0.1
_GPUS_PER_REPLICA = 0.1


class _Replica:
    """Receives the model with the deployment, so that its machine needs no copy of the bundle."""

    def __init__(self, name: str, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as directory:
            for file_name, content in files.items():
                Path(directory, file_name).write_bytes(content)
            self._engine = open_bundle(directory).load_engine(name)

    def __call__(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return self._engine.run(inputs)


class RayEngine:
    """Sends each call to one replica of a deployment."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run the model. It is stateless, so a call whose replica dies is retried on another."""
        from ray.exceptions import RayError

        deadline_s = time.monotonic() + _TOTAL_TIMEOUT_S
        while True:
            try:
                response = self._handle.remote(dict(inputs))
                return dict(response.result(timeout_s=_ATTEMPT_TIMEOUT_S))
            except (RayError, TimeoutError) as error:
                if time.monotonic() > deadline_s:
                    raise EngineError(
                        f"no replica responded in {_TOTAL_TIMEOUT_S} s: {type(error).__name__}"
                    ) from None
                time.sleep(_RETRY_DELAY_S)


def load(bundle: Bundle, name: str) -> RayEngine:
    """Deploy a model on the cluster that RAY_ADDRESS names, or that runs on this machine."""
    import ray
    from ray import serve

    replica_count = _read_replica_count()
    try:
        if not ray.is_initialized():
            ray.init(os.environ.get("RAY_ADDRESS", "auto"), log_to_driver=False)
    except ConnectionError:
        raise EngineError("there is no Ray cluster: run `ray start`, or set RAY_ADDRESS") from None
    file = bundle.get_model(name).onnx
    files = {
        MANIFEST: (bundle.directory / MANIFEST).read_bytes(),
        file.name: bundle.read_file(file),
    }
    gpu_count = _GPUS_PER_REPLICA if "GPU" in ray.cluster_resources() else 0
    deployment = serve.deployment(_Replica).options(
        num_replicas=replica_count,
        ray_actor_options={"num_cpus": 0, "num_gpus": gpu_count},
        logging_config={"enable_access_log": False},
    )
    serve.start(proxy_location="Disabled")  # Calls go through the handle, so no port is opened.
    application = deployment.bind(name, files)
    return RayEngine(serve.run(application, name=f"{name}-{file.sha256[:8]}", route_prefix=None))


def _read_replica_count() -> int:
    text = os.environ.get("SEMCAM_REPLICAS", "2")
    if not (text.isdecimal() and int(text) > 0):
        raise InputError(f"SEMCAM_REPLICAS must be an integer above 0, not {text!r}")
    return int(text)

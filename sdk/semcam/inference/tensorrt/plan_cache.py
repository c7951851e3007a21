"""Caches TensorRT plans on disk, because one takes minutes to build."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from semcam.errors import EngineError, InputError
from semcam.system.filesystem import atomic_write, get_app_directory
from semcam.system.health import LOG

_DIGEST_BYTES = 32

T = TypeVar("T")


def load_cached_engine(
    model_id: str,
    build_environment: object,
    build_plan: Callable[[], bytes],
    deserialize_plan: Callable[[bytes], T | None],
) -> T:
    """Return the engine of a cached plan. A missing, corrupt or stale plan is built first.

    Args:
        model_id: The stem of the cache file's name.
        build_environment: A plan is stale if the `repr` of this has changed.
    """
    path = get_app_directory("CACHE") / f"{model_id}.engine"
    plan = _read_plan(path, build_environment)
    if plan is not None and (engine := deserialize_plan(plan)) is not None:
        return engine
    LOG.warning("building a TensorRT engine, which may take minutes: %s", path)
    plan = build_plan()
    engine = deserialize_plan(plan)
    if engine is None:
        raise EngineError("TensorRT cannot load the engine that it has just built")
    _write_plan(path, build_environment, plan)
    return engine


def _compute_digest(build_environment: object, plan: bytes) -> bytes:
    return hashlib.sha256(repr(build_environment).encode() + plan).digest()


def _read_plan(path: Path, build_environment: object) -> bytes | None:
    if not os.access(path, os.R_OK):
        return None
    content = path.read_bytes()
    plan = content[_DIGEST_BYTES:]
    if content[:_DIGEST_BYTES] != _compute_digest(build_environment, plan):
        return None
    return plan


def _write_plan(path: Path, build_environment: object, plan: bytes) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # A plan is executable code.
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(_compute_digest(build_environment, plan) + plan)
    except (OSError, InputError) as error:
        LOG.warning("cannot cache the engine, so the next start builds it again: %s", error)

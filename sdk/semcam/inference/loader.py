"""Loads the models of a bundle as engines, and shares them within the process."""

import functools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from semcam.inference.base import Engine
from semcam.inference.bundle import Bundle, BundleFile
from semcam.inference.factory import check_engine, create_engine

_MAX_CACHED_ENGINES = 32


@runtime_checkable
class EngineLoader(Protocol):
    """Provides the engines of a bundle. A wrapper can add batching or recording to them."""

    bundle: Bundle
    engine_name: str

    def load_engine(self, name: str) -> Engine:
        """Return an engine that runs the model `name`."""


Models = str | os.PathLike[str] | Bundle | EngineLoader | None
"""A bundle's directory, a bundle or a loader. None selects the packaged bundle."""


def open_bundle(models: Models = None, engine: str = "auto", thread_count: int = 1) -> EngineLoader:
    """Return a loader for `models`. If that is a loader already, it is returned unchanged.

    Args:
        engine: "auto", or the name of a backend.
        thread_count: The threads that one call to a model may use on the CPU.
    """
    if isinstance(models, EngineLoader):
        return models
    engine_name = check_engine(engine)
    bundle = models if isinstance(models, Bundle) else Bundle(models)
    return _CachingLoader(bundle, engine_name, thread_count)


class _CachingLoader:
    def __init__(self, bundle: Bundle, engine_name: str, thread_count: int) -> None:
        self.bundle = bundle
        self.engine_name = engine_name
        self._thread_count = thread_count

    def load_engine(self, name: str) -> Engine:
        key = _EngineKey(
            bundle=self.bundle,
            directory=self.bundle.directory.resolve(),
            model_name=name,
            file=self.bundle.get_model(name).onnx,
            engine_name=self.engine_name,
            thread_count=self._thread_count,
        )
        return _load_shared_engine(key)


@dataclass(frozen=True)
class _EngineKey:
    """Identifies an engine across `Bundle` objects. A retrained model has another `file`."""

    bundle: Bundle = field(compare=False)
    directory: Path
    model_name: str
    file: BundleFile
    engine_name: str
    thread_count: int


@functools.lru_cache(maxsize=_MAX_CACHED_ENGINES)
def _load_shared_engine(key: _EngineKey) -> Engine:
    return create_engine(key.bundle, key.model_name, key.engine_name, key.thread_count)

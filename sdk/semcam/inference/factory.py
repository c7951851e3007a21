"""The table of inference backends, and the selection of one for a model."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from semcam.errors import EngineError, InputError
from semcam.inference.base import Engine
from semcam.inference.bundle import Bundle
from semcam.inference.model_specs import MODEL_SPECS
from semcam.inference.onnx_runtime import OnnxEngine, has_cuda_provider
from semcam.system.health import LOG


@dataclass(frozen=True)
class Backend:
    """One way to run a model."""

    is_available: Callable[[], bool]
    """Returns whether the backend is installed. Loading a model can still fail."""
    load: Callable[[Bundle, str, int], Engine]
    """Creates an engine from a bundle, a model's name and a CPU thread count."""


def _has_modules(*module_names: str) -> bool:
    return all(importlib.util.find_spec(name) for name in module_names)


def _has_torch_and_gpu() -> bool:
    # `torch.cuda.is_available` would need torch to be imported, which takes seconds.
    return _has_modules("torch") and Path("/dev/nvidiactl").exists()


def _load_onnx(bundle: Bundle, name: str, thread_count: int, use_cuda: bool = False) -> Engine:
    return OnnxEngine(bundle.read_graph(name), thread_count, use_cuda=use_cuda)


def _load_plugin(engine_name: str, bundle: Bundle, name: str, _thread_count: int) -> Engine:
    """Load through an entry point, because some backends are in packages that a device lacks."""
    from importlib.metadata import entry_points  # It takes 3 MB, which the CPU backend saves.

    entry_point = next(iter(entry_points(group="semcam.engines", name=engine_name)), None)
    if entry_point is None:
        raise EngineError(f"this install of semcam does not include the {engine_name} engine")
    try:
        engine: Engine = entry_point.load()(bundle, name)
    except ImportError as error:
        raise EngineError(f"the {engine_name} engine cannot be loaded: {error}") from None
    return engine


BACKENDS = {
    "cpu": Backend(partial(_has_modules, "onnxruntime"), _load_onnx),
    "cuda": Backend(has_cuda_provider, partial(_load_onnx, use_cuda=True)),
    "tensorrt": Backend(
        partial(_has_modules, "tensorrt", "pycuda"), partial(_load_plugin, "tensorrt")
    ),
    "torch": Backend(_has_torch_and_gpu, partial(_load_plugin, "torch")),
    "ray": Backend(partial(_has_modules, "ray"), partial(_load_plugin, "ray")),
}
ENGINES = ("auto", *BACKENDS)
_AUTO_ENGINES = ("tensorrt", "cuda")  # In order of preference.
_GPU_ENGINES = (*_AUTO_ENGINES, "torch")


def check_engine(engine: object) -> str:
    """Return the normalized name of an engine, or raise `InputError`."""
    engine_name = str(engine).strip().lower()
    if engine_name not in ENGINES:
        raise InputError(f"engine must be one of {', '.join(ENGINES)}, not {engine!r}")
    return engine_name


def create_engine(bundle: Bundle, name: str, engine_name: str, thread_count: int = 1) -> Engine:
    """Create an engine for the model `name`. Only "auto" falls back from the GPU to the CPU."""
    gpu_support = MODEL_SPECS[name].gpu
    if engine_name == "auto" and gpu_support == "faster":
        return _create_fastest_engine(bundle, name, thread_count)
    if engine_name == "auto" or gpu_support == "never":
        engine_name = "cpu"
    return BACKENDS[engine_name].load(bundle, name, thread_count)


def list_installed_engines() -> list[str]:
    """Return the names of the available GPU backends, in order of preference."""
    return [name for name in _GPU_ENGINES if BACKENDS[name].is_available()]


def list_working_engines(bundle: Bundle) -> list[str]:
    """Return the names of the GPU backends that can load the segmenter, and then "cpu"."""
    engine_names = []
    for engine_name in list_installed_engines():
        try:
            create_engine(bundle, "segmenter", engine_name)
        except EngineError as error:
            LOG.warning("skipping %s: %s", engine_name, error)
        else:
            engine_names.append(engine_name)
    return [*engine_names, "cpu"]


def _create_fastest_engine(bundle: Bundle, name: str, thread_count: int) -> Engine:
    for engine_name in _AUTO_ENGINES:
        backend = BACKENDS[engine_name]
        if not backend.is_available():
            continue
        try:
            engine = backend.load(bundle, name, thread_count)
        except EngineError as error:
            LOG.warning("%s does not run on %s: %s", name, engine_name, error)
        else:
            LOG.info("%s runs on %s", name, engine_name)
            return engine
    LOG.info("%s runs on cpu", name)
    return BACKENDS["cpu"].load(bundle, name, thread_count)

"""Compares the outputs of two engines on the same inputs."""

import numpy as np

from semcam.inference.model_specs import MODEL_SPECS
from semcam.inference.onnx_runtime import OnnxEngine
from semcam.types import Array


def create_example_inputs(engine: OnnxEngine, name: str) -> dict[str, Array]:
    """Return seeded inputs of a model's nominal shapes."""
    rng = np.random.default_rng(0)
    inputs = {}
    for input_name, (shape, dtype) in engine.input_specs.items():
        max_value = 1
        if dtype == "uint8":
            max_value = 255
        elif input_name in ("size", "code"):
            max_value = 64
        nominal_shape = MODEL_SPECS[name].get_shape_range(shape).nominal
        inputs[input_name] = (rng.uniform(0.2, 1, nominal_shape) * max_value).astype(dtype)
    return inputs


def compute_relative_error(actual: dict[str, Array], expected: dict[str, Array]) -> float:
    """Return the largest RMS error of any output, relative to its RMS value if that is above 1."""
    errors = []
    for name, reference in expected.items():
        scale = max(np.sqrt(np.mean(reference**2)), 1)
        errors.append(np.sqrt(np.mean((actual[name] - reference) ** 2)) / scale)
    return float(np.max(errors))

"""The diffusion process, and its DDIM and ancestral samplers with classifier-free guidance.

Equation numbers are those of the surveillance paper. A noise level runs from 0 (the clean image)
to 1 (pure noise).
"""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from semcam.errors import InputError
from semcam.inference.base import Engine
from semcam.types import Array
from semcam.validation import is_number
from semcam_runtime.rendering.conditioning import Condition

MAX_STEPS = 1000
MAX_GUIDANCE = 10
_FINAL_DDIM_LEVEL = 0.25
# The paper's linear variance schedule and guidance.
_BETA_START = 1e-4
_BETA_END = 0.02
_PAPER_GUIDANCE = 4


@dataclass(frozen=True)
class Sampler:
    """The settings of diffusion sampling. The default is deterministic DDIM.

    >>> Sampler(steps=2).levels.tolist(), len(Sampler.paper().levels)
    ([1.0, 0.25], 1000)

    Attributes:
        steps: The number of denoising steps.
        guidance: The paper's k, which is the usual guidance scale minus 1. Zero disables guidance.
        ancestral: Whether to use the paper's process: a linear variance schedule, with new noise at
            each step.
    """

    steps: int = 1
    guidance: float = 0.1
    ancestral: bool = False

    def __post_init__(self) -> None:
        if not (is_number(self.steps) and self.steps in range(1, MAX_STEPS + 1)):
            raise InputError(f"steps must be an integer from 1 to {MAX_STEPS}, not {self.steps!r}")
        if not (is_number(self.guidance) and 0 <= self.guidance <= MAX_GUIDANCE):
            raise InputError(f"guidance must be from 0 to {MAX_GUIDANCE}, not {self.guidance!r}")

    @classmethod
    def paper(cls) -> "Sampler":
        """Return the surveillance paper's settings."""
        return cls(steps=MAX_STEPS, guidance=_PAPER_GUIDANCE, ancestral=True)

    @property
    def levels(self) -> Array:
        """The noise level of each step. Ancestral steps are spaced evenly over the schedule."""
        step_count = int(self.steps)
        if not self.ancestral:
            return np.linspace(1, _FINAL_DDIM_LEVEL, step_count)
        betas = np.linspace(_BETA_START, _BETA_END, MAX_STEPS)
        signal_scales = np.sqrt(np.cumprod(1 - betas))
        timesteps = np.linspace(MAX_STEPS - 1, 0, step_count).round().astype(int)
        return np.asarray(np.arccos(signal_scales[timesteps]) / (np.pi / 2))


class DenoisingStep(NamedTuple):
    """One step's input, and the generator's estimates of the clean image and its alpha."""

    noisy: Array
    clean: Array
    opacity: Array


def compute_noise_scales(level: Array | float) -> tuple[Array, Array]:
    """Return the scales of the signal and of the noise at a noise `level`."""
    angle = np.asarray(level, np.float32) * np.float32(np.pi / 2)
    return np.cos(angle), np.sin(angle)


def add_noise(clean: Array, noise: Array, level: Array | float) -> Array:
    """Apply the forward process in closed form (Eq. 4 and 9)."""
    signal_scale, noise_scale = compute_noise_scales(level)
    return np.asarray(signal_scale * clean + noise_scale * noise)


def apply_guidance(conditional: Array, unconditional: Array, guidance: float) -> Array:
    """Apply Eq. 11, which is linear and so holds for predicted images as for predicted noise."""
    return np.asarray(conditional + np.float32(guidance) * (conditional - unconditional))


def iterate_denoising_steps(
    engine: Engine, condition: Condition, sampler: Sampler, rng: np.random.Generator
) -> Iterator[DenoisingStep]:
    """Yield each step of the reverse process for a batch of conditions."""
    shape = condition.background.shape
    noisy = rng.standard_normal(shape, np.float32)
    for level, next_level in itertools.pairwise([*sampler.levels.tolist(), 0]):
        step = _denoise_batch(engine, condition, noisy, level, sampler.guidance)
        yield step
        signal_scale, noise_scale = compute_noise_scales(level)
        noise = (noisy - signal_scale * step.clean) / noise_scale
        if sampler.ancestral:
            # Eq. 6 to 8, expressed as the correlation between this step's noise and the next's.
            next_signal_scale, next_noise_scale = compute_noise_scales(next_level)
            correlation = signal_scale * next_noise_scale / (noise_scale * next_signal_scale)
            new_noise = rng.standard_normal(shape, np.float32)
            noise = correlation * noise + np.sqrt(1 - correlation**2) * new_noise
        noisy = add_noise(step.clean, noise, next_level)


def sample_batch(
    engine: Engine, condition: Condition, sampler: Sampler, rng: np.random.Generator
) -> DenoisingStep:
    """Run the reverse process and return its last step."""
    return deque(iterate_denoising_steps(engine, condition, sampler, rng), maxlen=1)[0]


def _denoise_batch(
    engine: Engine, condition: Condition, noisy: Array, level: float, guidance: float
) -> DenoisingStep:
    batch_size = len(noisy)
    # These keys are the input names of the ONNX graph in every bundle.
    inputs = {
        "noisy": noisy,
        "level": np.full(batch_size, level, np.float32),
        "background": condition.background,
        "layout": condition.layout,
        "traits": condition.traits,
    }
    if guidance:  # One batch of twice the size runs the conditional and unconditional passes.
        null_inputs = inputs | {name: np.zeros_like(inputs[name]) for name in ("layout", "traits")}
        inputs = {name: np.concatenate([inputs[name], null_inputs[name]]) for name in inputs}
    outputs = engine.run(inputs)
    clean = outputs["clean"]
    if guidance:
        clean = apply_guidance(clean[:batch_size], clean[batch_size:], guidance)
    return DenoisingStep(
        noisy=noisy, clean=clean.clip(-1, 1), opacity=outputs["opacity"][:batch_size]
    )

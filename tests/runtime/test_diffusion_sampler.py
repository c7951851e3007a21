import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam import InputError
from semcam_runtime import Sampler
from semcam_runtime.rendering.conditioning import CONDITION_VECTOR_SIZE, Condition
from semcam_runtime.rendering.sampler import (
    compute_noise_scales,
    iterate_denoising_steps,
    sample_batch,
)
from support.streams import collect_packets, compute_mean_difference, create_receiver

STANDARD_DEVIATION = 0.2


class GaussianDenoiser:
    """The exact denoiser for pixels that are normally distributed about the layout's value."""

    def run(self, inputs):
        signal_scale, noise_scale = compute_noise_scales(inputs["level"][:, None, None, None])
        mean = inputs["layout"][:, :1]
        variance = STANDARD_DEVIATION**2
        gain = signal_scale * variance / (signal_scale**2 * variance + noise_scale**2)
        return {"clean": mean + gain * (inputs["noisy"] - signal_scale * mean), "opacity": mean}


def create_condition(mean):
    layout = np.full((1, 4, 40, 40), mean, np.float32)
    return Condition(layout[:, :3], layout, np.ones((1, CONDITION_VECTOR_SIZE), np.float32))


def test_sampler_ancestral_with_exact_denoiser_samples_the_distribution():
    sampler = Sampler(steps=1000, guidance=0, ancestral=True)
    rng = np.random.default_rng(0)
    pixels = sample_batch(GaussianDenoiser(), create_condition(mean=0.1), sampler, rng).clean
    assert pixels.mean() == pytest.approx(0.1, abs=0.012)
    assert pixels.std() == pytest.approx(STANDARD_DEVIATION, abs=0.012)


def test_sampler_paper_has_linear_beta_schedule_and_guidance_4():
    signal_variances = np.cos(Sampler.paper().levels[::-1] * np.pi / 2) ** 2
    betas = 1 - signal_variances[1:] / signal_variances[:-1]
    assert betas == pytest.approx(np.linspace(1e-4, 0.02, 1000)[1:])
    assert Sampler.paper().guidance == 4


@given(st.floats(0, 4), st.integers(1, 4), st.booleans())
def test_sampler_guidance_k_scales_the_conditional_mean_by_one_plus_k(guidance, steps, ancestral):
    sampler = Sampler(steps=steps, guidance=guidance, ancestral=ancestral)
    rng = np.random.default_rng(0)
    results = list(iterate_denoising_steps(GaussianDenoiser(), create_condition(0.1), sampler, rng))
    assert len(results) == steps
    assert results[0].clean.mean() == pytest.approx(0.1 * (1 + guidance), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "value"),
    [("steps", 0), ("steps", 1.5), ("steps", "2"), ("guidance", -1), ("guidance", np.nan)],
)
def test_sampler_invalid_value_raises_with_parameter_name(name, value):
    with pytest.raises(InputError, match=name):
        Sampler(**{name: value})


def test_sampler_steps_or_guidance_changed_alters_the_image_slightly(street_stream):
    packets = collect_packets(street_stream, stop_s=12)
    baseline = create_receiver(packets, sampler=Sampler(steps=1, guidance=0)).render(12).image
    for sampler in (
        Sampler(steps=1, guidance=1),
        Sampler(steps=3, guidance=0),
        Sampler(steps=8, guidance=0, ancestral=True),
    ):
        image = create_receiver(packets, sampler=sampler).render(12).image
        assert 0 < compute_mean_difference(baseline, image) < 4

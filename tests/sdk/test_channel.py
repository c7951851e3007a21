"""The channel's formulas, against sampling and the paper's figures."""

import math

import numpy as np
import pytest

from semcam import InputError
from semcam.channel import THERMAL_NOISE_DBM_PER_HZ, Drift, Fading, Radio


@pytest.mark.parametrize(("m", "m_s"), [(6, 6), (3, 12), (10, 4.5)])
def test_fading_samples_match_analytic_density_and_moments(m, m_s):
    gains = Fading(m, m_s).sample(np.random.default_rng(0), 400_000)
    for order in (-1, 0.5, 1, 2):
        assert np.mean(gains**order) == pytest.approx(Fading(m, m_s).moment(order), rel=0.015)
    counts, edges = np.histogram(gains, 100, (0, 4))
    g = (edges[1:] + edges[:-1]) / 2
    beta = math.gamma(m) * math.gamma(m_s) / math.gamma(m + m_s)
    density = m**m * (m_s - 1) ** m_s * g ** (m - 1) / beta / (m * g + m_s - 1) ** (m + m_s)
    assert counts / len(gains) / 0.04 == pytest.approx(density, abs=0.025)


def test_radiated_energy_matches_sampled_power_control():
    radio = Radio()
    bits = 5000
    gain_db = -4
    powers_w = radio.power_w(gain_db) / radio.fading.sample(np.random.default_rng(0), 400_000)
    sampled_j = powers_w.mean() * bits / radio.bitrate
    assert radio.radiated_j(bits, gain_db) == pytest.approx(sampled_j, rel=0.01)
    assert radio.radiated_j(bits, gain_db + 10) == pytest.approx(sampled_j / 10, rel=0.01)


@pytest.mark.parametrize(("noise", "watts"), [(-120, 2555), (THERMAL_NOISE_DBM_PER_HZ, 0.0102)])
def test_radio_paper_parameters_give_expected_bitrate_and_power(noise, watts):
    radio = Radio(noise_dbm_per_hz=noise)
    assert radio.bitrate == pytest.approx(2.514e6, rel=1e-3)
    assert radio.radiated_j(radio.bitrate) == pytest.approx(watts, rel=5e-3)


def test_drawn_energy_includes_packet_and_wake_up_overhead():
    radio = Radio()
    assert radio.drawn_j([]) == 0
    assert radio.drawn_j([40]) < radio.drawn_j([20, 20]) < 2 * radio.drawn_j([20])
    assert 2 * radio.drawn_j([20]) - radio.drawn_j([20, 20]) == pytest.approx(radio.wake_up_j)


def test_drift_samples_match_deviation_and_correlation_time():
    times_s = np.arange(0, 20_000, 0.25).tolist()
    gains_db = np.array([*Drift(6, 2).gains_db(np.random.default_rng(0), times_s)])
    assert gains_db.std() == pytest.approx(6, rel=0.03)
    assert np.corrcoef(gains_db[8:], gains_db[:-8])[0, 1] == pytest.approx(1 / math.e, abs=0.03)


def test_fading_infinite_mean_power_raises():
    with pytest.raises(InputError, match="above 1"):
        Fading(clusters=1)

"""A radio channel and the energy of a packet on it: section III-B and Eq. 15-17 of the paper."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from semcam.errors import InputError
from semcam.types import Array

THERMAL_NOISE_DBM_PER_HZ = -174


def from_db(decibels: float) -> float:
    """Convert decibels to a linear power ratio."""
    return math.pow(10, decibels / 10)


def path_loss_db(distance_m: float) -> float:
    """Return the path loss of the paper's log-distance model.

    >>> path_loss_db(100)
    110.5
    """
    return 35.3 + 37.6 * math.log10(distance_m)


@dataclass(frozen=True)
class Fading:
    """Fisher-Snedecor F composite fading (Eq. 1): multipath under shadowing, with mean gain 1."""

    clusters: float = 6
    """The number of multipath clusters, which is the paper's m."""
    shadowing: float = 6
    """The paper's m_s. A lower value means heavier shadowing."""

    def __post_init__(self) -> None:
        if not (self.clusters > 1 and self.shadowing > 1):
            raise InputError(
                "clusters and shadowing must be above 1 for a finite mean power, "
                f"not {self.clusters} and {self.shadowing}"
            )

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` independent power gains."""
        m = self.clusters
        m_s = self.shadowing
        return rng.f(2 * m, 2 * m_s, count) * (m_s - 1) / m_s

    def moment(self, order: float) -> float:
        """Return the mean of `gain ** order` (Eq. 16). It is finite for -m < `order` < m_s.

        >>> round(Fading().moment(-1), 2)
        1.44
        """
        m = self.clusters
        m_s = self.shadowing
        if not -m < order < m_s:
            return math.inf
        log_numerator = math.lgamma(m + order) + math.lgamma(m_s - order)
        gamma_ratio = math.exp(log_numerator - math.lgamma(m) - math.lgamma(m_s))
        return math.pow((m_s - 1) / m, order) * gamma_ratio


@dataclass(frozen=True)
class Radio:
    """A transmitter whose power control holds the receiver's SNR at `snr_db`.

    The link's defaults are the paper's, except for the noise. The last four fields are plausible
    for a small modem, and were not measured. In each method, `gain_db` is the channel's gain
    relative to the path loss.
    """

    distance_m: float = 100
    bandwidth_hz: float = 0.5e6
    snr_db: float = 15
    noise_dbm_per_hz: float = THERMAL_NOISE_DBM_PER_HZ + 5
    """Thermal noise plus a noise figure. The paper's -120 would need 2.6 kW."""
    fading: Fading = field(default_factory=Fading)
    overhead_bytes: int = 28
    """The header bytes that are added to each packet."""
    efficiency: float = 0.3
    """The efficiency of the power amplifier."""
    circuit_w: float = 0.05
    """The power of the other circuits during a transmission."""
    wake_up_j: float = 1e-4

    @property
    def bitrate(self) -> float:
        """The Shannon capacity (Eq. 2), in bit/s."""
        return self.bandwidth_hz * math.log2(1 + from_db(self.snr_db))

    def power_w(self, gain_db: float = 0) -> float:
        """Return the transmit power at an instant when the fading gain is 1."""
        noise_w = from_db(self.noise_dbm_per_hz - 30) * self.bandwidth_hz
        return from_db(self.snr_db + path_loss_db(self.distance_m) - gain_db) * noise_w

    def radiated_j(self, bits: float, gain_db: float = 0) -> float:
        """Return the mean energy that the antenna radiates for `bits` (Eq. 17)."""
        return bits / self.bitrate * self.power_w(gain_db) * self.fading.moment(-1)

    def drawn_j(self, sizes: list[int], gain_db: float = 0) -> float:
        """Return the battery energy for packets of `sizes` bytes, sent after one wake-up."""
        if not sizes:
            return 0.0
        bits = 8 * (sum(sizes) + self.overhead_bytes * len(sizes))
        amplifier_j = self.radiated_j(bits, gain_db) / self.efficiency
        return amplifier_j + self.circuit_w * bits / self.bitrate + self.wake_up_j


@dataclass(frozen=True)
class Drift:
    """A Gauss-Markov process for the mean gain in decibels, with correlation time `memory_s`."""

    deviation_db: float = 6
    memory_s: float = 1

    def gains_db(self, rng: np.random.Generator, times_s: list[float]) -> Iterator[float]:
        """Yield the gain at each of `times_s`."""
        normalized_gain = 0.0
        previous_time_s = -math.inf
        for time_s in times_s:
            correlation = math.exp(min(previous_time_s - time_s, 0) / self.memory_s)
            innovation = math.sqrt(1 - correlation**2) * rng.standard_normal()
            normalized_gain = correlation * normalized_gain + innovation
            previous_time_s = time_s
            yield normalized_gain * self.deviation_db

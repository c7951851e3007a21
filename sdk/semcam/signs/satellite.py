"""The channel model of a vehicle-to-satellite link, from section II of the sign paper."""

import math
from dataclasses import dataclass

import numpy as np

from semcam.channel import THERMAL_NOISE_DBM_PER_HZ
from semcam.errors import InputError
from semcam.types import Array

CODE_SIZES = (16, 32, 64, 128)
"""The code sizes: how many channels of the analog encoder's last layer are transmitted."""
VALUES_PER_CHANNEL = 9
"""Each channel has 3x3 real values, and two values make one complex symbol."""
_EARTH_RADIUS_M = 6_378_000
_SPEED_OF_LIGHT_M_PER_S = 299_792_458


@dataclass(frozen=True)
class SatelliteLink:
    """A Rayleigh channel with the parameters of the paper's Table I, and thermal noise.

    >>> link = SatelliteLink()
    >>> round(link.range_m / 1000, 1), round(link.path_loss_db, 1), round(link.snr_db(15), 1)
    (804.4, 149.3, 8.7)
    """

    altitude_m: float = 780_000
    elevation_deg: float = 75
    carrier_hz: float = 868e6
    antennas_db: float = 10
    """The sum of both antennas' gains."""
    bandwidth_hz: float = 12_500
    hops: int = 1
    """With 2, the satellite amplifies and forwards over a second channel of the same statistics."""
    block_fading: bool = False
    """Whether the channel gain is constant over a sign, rather than independent for each symbol."""

    def __post_init__(self) -> None:
        if self.hops not in (1, 2):
            raise InputError(f"hops must be 1 or 2, got {self.hops!r}")
        for name in ("altitude_m", "carrier_hz", "bandwidth_hz"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name} must be above 0, got {getattr(self, name)!r}")
        if not 0 <= self.elevation_deg <= 90:
            raise InputError(f"elevation_deg must be from 0 to 90, got {self.elevation_deg!r}")

    @property
    def range_m(self) -> float:
        """The slant range from the vehicle to the satellite."""
        elevation = math.radians(self.elevation_deg)
        orbit_ratio = 1 + self.altitude_m / _EARTH_RADIUS_M
        range_ratio = math.sqrt(orbit_ratio**2 - math.cos(elevation) ** 2) - math.sin(elevation)
        return _EARTH_RADIUS_M * range_ratio

    @property
    def path_loss_db(self) -> float:
        """The free-space path loss, by the Friis equation."""
        wavelength_m = _SPEED_OF_LIGHT_M_PER_S / self.carrier_hz
        return 20 * math.log10(4 * math.pi * self.range_m / wavelength_m)

    def snr_db(self, power_dbm: float) -> float:
        """Return the mean SNR of one hop at the transmit power `power_dbm`."""
        noise_dbm = THERMAL_NOISE_DBM_PER_HZ + 10 * math.log10(self.bandwidth_hz)
        return power_dbm + self.antennas_db - self.path_loss_db - noise_dbm

    def transmit(
        self, symbols: Array, power_dbm: Array | float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Transmit each row x of `symbols`. Return y = h x + n and h, where n has power 1."""
        gain_shape = (*symbols.shape[:-1], 1) if self.block_fading else symbols.shape
        snr_db = np.asarray(power_dbm, np.float32) + self.snr_db(0)
        amplitude = np.float32(10) ** (snr_db / 20)
        hop_gains = _sample_complex_normal((self.hops, *gain_shape), rng) * amplitude
        gain = hop_gains.prod(0)
        if self.hops == 2:
            gain /= np.sqrt(1 + np.square(np.abs(hop_gains)).sum(0))
        return gain * symbols + _sample_complex_normal(symbols.shape, rng), gain


def equalize(received: Array, gain: Array | complex) -> Array:
    """Return the linear MMSE estimate of unit-power symbols under unit-power noise."""
    return np.asarray(received * np.conj(gain) / (np.abs(gain) ** 2 + 1), np.complex64)


def _sample_complex_normal(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    pairs: Array = rng.standard_normal((*shape, 2), np.float32) * 0.5**0.5
    return pairs.view(np.complex64)[..., 0]

"""Estimates the channel gain: the reported SNR relative to its running mean."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class SnrConfig:
    time_constant_s: float = 20
    """The time constant of the running mean."""
    report_timeout_s: float = 3
    """An older report is ignored, and the gain is 0 dB."""
    max_gain_db: float = 20
    fade_threshold_db: float = -1.5


class SnrEstimator:
    """Tracks the SNR reports of the radio.

    >>> estimator = SnrEstimator(SnrConfig())
    >>> for snr_db in [10] * 99 + [4]:
    ...     estimator.advance(0.2)
    ...     estimator.report_snr(snr_db)
    >>> round(estimator.gain_db)
    -6
    """

    def __init__(self, config: SnrConfig) -> None:
        self._config = config
        self._latest_db = 0.0
        self._mean_db = 0.0
        self._window_s = 0.0
        self._report_age_s = math.inf

    @property
    def gain_db(self) -> float:
        """The latest SNR minus the mean, or 0 without a recent report."""
        if self._report_age_s > self._config.report_timeout_s:
            return 0.0
        max_gain_db = self._config.max_gain_db
        return min(max(self._latest_db - self._mean_db, -max_gain_db), max_gain_db)

    @property
    def is_fading(self) -> bool:
        """Whether records that are not urgent should be deferred."""
        return self.gain_db < self._config.fade_threshold_db

    def advance(self, elapsed_s: float) -> None:
        self._report_age_s += elapsed_s

    def report_snr(self, snr_db: float) -> None:
        interval_s = min(self._report_age_s, self._config.report_timeout_s)
        self._window_s = min(self._window_s + interval_s, self._config.time_constant_s)
        self._mean_db += (snr_db - self._mean_db) * interval_s / self._window_s
        self._latest_db = snr_db
        self._report_age_s = 0.0

"""K-SAC's reward: Eq. 13-14 and 18-19 of the surveillance paper."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Reward:
    """The reward's two terms and their parameters, whose defaults are the paper's.

    Attributes:
        free_energy_j: Eq. 14's 1/(ab). A transmission of at most this energy has no cost.
        hold_reward: The reward for not transmitting.
        steepness: The factor of the deviation in the exponential penalty.
        deviation_threshold: A deviation above this is increased by `deviation_offset` (Eq. 19).
        energy_exponent: From 0, for Eq. 14's logarithmic cost, to 1, for a linear one.
    """

    free_energy_j: float
    hold_reward: float = 2
    steepness: float = 2
    deviation_threshold: float = 0.1
    deviation_offset: float = 0.6
    energy_exponent: float = 0

    def compute_action_reward(self, energy_j: float) -> float:
        """Return the negated energy cost of Eq. 14, or `hold_reward` if `energy_j` is 0."""
        if energy_j == 0:
            return self.hold_reward
        energy_ratio = max(1, energy_j / self.free_energy_j)
        if self.energy_exponent == 0:
            return -math.log(energy_ratio)
        return (1 - math.pow(energy_ratio, self.energy_exponent)) / self.energy_exponent

    def compute_deviation_reward(self, degree: float) -> float:
        """Return the penalty of Eq. 18-19 for the receiver's change `degree`, in [0, 1]."""
        if degree > self.deviation_threshold:
            degree = min(degree + self.deviation_offset, 1)
        return 1 - math.exp(self.steepness * degree)

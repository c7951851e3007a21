"""The cost of the learned predictor and of the K-SAC policy over their baselines, at equal IoU.

Each bundle is one training seed, and gets its own channel realization. All policies use the first
bundle's predictor. A baseline's parameters are searched on the scene itself, and it may mix any two
configurations.
"""

import itertools
import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from semcam.channel import Drift
from semcam.encoder.config import EncoderConfig, EncoderEngines
from semcam.encoder.policy import KSacPolicy, PeriodicPolicy, Policy, ThresholdPolicy
from semcam.inference.loader import EngineLoader
from semcam.link.profiles import LinkProfile
from semcam_bench.harness.command import Results
from semcam_bench.harness.policy_evaluation import (
    PolicyTrial,
    TrialResult,
    interpolate_min_cost,
    observe_scene,
    run_trials,
)
from semcam_bench.harness.scenes import read_frames


class _Comparison(NamedTuple):
    """The names of two trial groups, and the `TrialResult` field to compare them by."""

    candidate: str
    baseline: str
    cost_field: str


_COMPARISONS = {
    "predictor_over_constant_velocity_bits": _Comparison("learned", "constant", "bitrate"),
    "k_sac_over_periodic_bits": _Comparison("k-sac", "periodic", "bitrate"),
    "k_sac_over_threshold_bits": _Comparison("k-sac", "threshold", "bitrate"),
    "k_sac_over_threshold_radiated": _Comparison("k-sac, drift", "threshold, drift", "radiated_w"),
    "k_sac_over_threshold_battery": _Comparison("k-sac, drift", "threshold, drift", "drawn_w"),
}
_CANDIDATE_FIDELITIES = (0.5, 1, 2)
_BASELINE_FIDELITIES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)
_PERIODIC_FIDELITIES = (0.7, 2.5)
_THRESHOLD_POLICIES = (
    ThresholdPolicy(),
    ThresholdPolicy(motion=0.05, outline=0.05),
    ThresholdPolicy(motion=0.1, outline=0.07),
    ThresholdPolicy(motion=0.05, outline=0.1),
)
_PERIODIC_POLICIES = tuple(
    PeriodicPolicy(motion_s, outline_s)
    for motion_s in (0.2, 0.4, 0.6, 0.85, 1.1, 1.5)
    for outline_s in (motion_s, 2 * motion_s, 4)
)


def evaluate_scenes(
    scenes: Sequence[Path], loaders: Sequence[EngineLoader], use_true_masks: bool
) -> Results:
    """Return each comparison's cost ratio for each bundle, by scene and as a geometric mean.

    A ratio is NaN if the baseline never reaches the candidate's IoU. The mean omits such scenes.
    """
    by_scene = {str(scene): _compare_policies(scene, loaders, use_true_masks) for scene in scenes}
    means = {
        name: [
            _compute_geometric_mean(ratios[name][seed] for ratios in by_scene.values())
            for seed in range(len(loaders))
        ]
        for name in _COMPARISONS
    }
    return {"scenes": by_scene, "geometric_mean": means}


def compute_cost_ratio(
    candidates: Sequence[TrialResult], baselines: Sequence[TrialResult], cost_field: str
) -> float:
    """Return the geometric mean of each candidate's cost over the baseline's at the same IoU.

    Candidates whose IoU no baseline reaches are omitted. The result is NaN if all are.
    """
    points = [(baseline.iou, getattr(baseline, cost_field)) for baseline in baselines]
    return _compute_geometric_mean(
        getattr(candidate, cost_field) / interpolate_min_cost(points, candidate.iou)
        for candidate in candidates
    )


def _compare_policies(
    scene: Path, loaders: Sequence[EngineLoader], use_true_masks: bool
) -> dict[str, list[float]]:
    timestamps_s = [frame.timestamp_s for frame in read_frames(scene)]
    engines = EncoderEngines.load(loaders[0])
    constant_velocity = EncoderEngines.load(loaders[0], "constant-velocity")
    shared_groups = {
        "constant": _create_trials([ThresholdPolicy()], _BASELINE_FIDELITIES, constant_velocity),
        "periodic": _create_trials(_PERIODIC_POLICIES, _PERIODIC_FIDELITIES, engines),
        "threshold": _create_trials(_THRESHOLD_POLICIES, _BASELINE_FIDELITIES, engines),
    }
    groups_by_seed = []
    for seed, loader in enumerate(loaders):
        k_sac = [KSacPolicy(loader.load_engine("policy"))]
        gains_db = list(Drift().gains_db(np.random.default_rng(seed), timestamps_s))
        groups = {
            "learned": _create_trials(
                [ThresholdPolicy()], _CANDIDATE_FIDELITIES, EncoderEngines.load(loader)
            ),
            "k-sac": _create_trials(k_sac, _CANDIDATE_FIDELITIES, engines),
            "k-sac, drift": _create_trials(k_sac, _CANDIDATE_FIDELITIES, engines, gains_db),
            "threshold, drift": _create_trials(
                _THRESHOLD_POLICIES, _BASELINE_FIDELITIES, engines, gains_db
            ),
        }
        groups_by_seed.append(groups)
    all_trials = [
        trial
        for groups in (shared_groups, *groups_by_seed)
        for trials in groups.values()
        for trial in trials
    ]
    run_trials(observe_scene(scene, use_true_masks), all_trials)
    return {
        name: [_compare_groups(shared_groups | groups, comparison) for groups in groups_by_seed]
        for name, comparison in _COMPARISONS.items()
    }


def _create_trials(
    policies: Sequence[Policy],
    fidelities: Sequence[float],
    engines: EncoderEngines,
    gains_db: Sequence[float] = (),
) -> list[PolicyTrial]:
    return [
        PolicyTrial(EncoderConfig(LinkProfile(), policy, engines, fidelity), gains_db)
        for policy, fidelity in itertools.product(policies, fidelities)
    ]


def _compare_groups(groups: dict[str, list[PolicyTrial]], comparison: _Comparison) -> float:
    candidates = [trial.get_result() for trial in groups[comparison.candidate]]
    baselines = [trial.get_result() for trial in groups[comparison.baseline]]
    return compute_cost_ratio(candidates, baselines, comparison.cost_field)


def _compute_geometric_mean(ratios: Iterable[float]) -> float:
    valid_ratios = [ratio for ratio in ratios if not math.isnan(ratio)]
    return statistics.geometric_mean(valid_ratios) if valid_ratios else math.nan

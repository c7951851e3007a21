"""Runs the surveillance paper's experiments, and writes their plots and `results.json`."""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from semcam.cli.output_paths import check_output
from semcam.errors import InputError
from semcam.imaging.transforms import resize
from semcam.inference.loader import EngineLoader
from semcam.types import Array
from semcam_bench.harness.command import Results
from semcam_bench.paper import experiments, frame_decoder, plots
from semcam_bench.paper.frame_decoder import MappedFrames
from semcam_bench.paper.map_environment import (
    MIN_SEQUENCE_FRAMES,
    MapEnv,
    MapPolicy,
    create_periodic_policy,
)
from semcam_export.data.map_dataset import MapDatasetConfig, build_map_sequences, downsample_to_map
from semcam_export.data.video import (
    FOREGROUND_LABEL,
    list_labelled_paths,
    read_label,
    read_required_image,
)
from semcam_export.models.diffusion_unet import PAPER_WIDTHS
from semcam_export.models.map_predictor import MAP_PREDICTOR_NAME, MAP_SIZE
from semcam_runtime import Sampler

_TEST_FRACTION = 0.2
_MAX_WIDTH = 1024
_MAX_WIDTH_CHANGES = 4
_OUTPUT_FILE_NAMES = (
    "denoising.png",
    "energy.png",
    "learning.png",
    "policies.png",
    "prediction.png",
    "reconstruction.png",
    "results.json",
    "weather.png",
)


@dataclass(frozen=True)
class PaperConfig:
    """The options of `semcam eval paper`, and the sizes of its experiments."""

    agent_training_s: float
    decoder_training_s: float
    decoder_widths: Sequence[int]
    plot_diffusion_steps: int
    seed: int
    scoring_episode_count: int = 20
    synthetic_traffic: MapDatasetConfig = field(default_factory=MapDatasetConfig)

    def __post_init__(self) -> None:
        self.create_plot_sampler()  # Rejects a bad step count before the training starts.

    def create_plot_sampler(self) -> Sampler:
        """Return the paper's diffusion sampler with `plot_diffusion_steps` steps."""
        return replace(Sampler.paper(), steps=self.plot_diffusion_steps)


def parse_widths(text: str) -> Sequence[int]:
    """Parse the value of `--widths`."""
    if text.strip().lower() == "paper":
        return PAPER_WIDTHS
    words = text.replace(",", " ").split()
    if not (words and all(word.isdecimal() and 0 < int(word) <= _MAX_WIDTH for word in words)):
        raise InputError(f"--widths must be 'paper' or integers in [1, {_MAX_WIDTH}], got {text!r}")
    widths = [int(word) for word in words]
    change_count = sum(first != second for first, second in itertools.pairwise(widths))
    if change_count > _MAX_WIDTH_CHANGES:
        raise InputError(
            f"--widths may change at most {_MAX_WIDTH_CHANGES} times, because each change halves "
            f"the resolution, got {change_count} changes"
        )
    return widths


def run_experiments(
    scene: Path,
    training_footage: Sequence[Path],
    output_directory: Path,
    loader: EngineLoader,
    config: PaperConfig,
) -> Results:
    """Train the agents and the decoder, test them on `scene`, and return the results."""
    paths = list(list_labelled_paths(scene).values())
    test_count = max(round(len(paths) * _TEST_FRACTION), MIN_SEQUENCE_FRAMES)
    if len(paths) <= test_count:
        raise InputError(f"{scene} must have over {test_count} labelled frames, got {len(paths)}")
    inputs = [*itertools.chain.from_iterable(paths), *training_footage]
    for name in _OUTPUT_FILE_NAMES:
        check_output(output_directory / name, inputs)
    output_directory.mkdir(parents=True, exist_ok=True)
    image_paths = [image_path for image_path, _ in paths]
    maps = np.array(
        [downsample_to_map(read_label(label_path) == FOREGROUND_LABEL) for _, label_path in paths]
    )
    predictor = loader.load_engine(MAP_PREDICTOR_NAME)

    policies = _train_policies(training_footage, output_directory, loader, config)
    prediction_errors = experiments.compute_prediction_errors(maps, predictor)
    policy_scores = {
        name: experiments.compare_policies(
            policies, [maps], steady, predictor, config.scoring_episode_count
        )
        for name, steady in experiments.SCENARIOS.items()
    }
    energies_j = experiments.compute_radiated_energies_j(
        map(read_required_image, image_paths), maps, policies["K-SAC, steady"], predictor
    )
    plots.plot_prediction(maps, predictor, prediction_errors).savefig(
        output_directory / "prediction.png"
    )
    plots.plot_policy_scores(policy_scores).savefig(output_directory / "policies.png")
    plots.plot_energy(energies_j).savefig(output_directory / "energy.png")

    images = np.array([resize(read_required_image(path), MAP_SIZE) for path in image_paths])
    results = {
        "prediction": prediction_errors,
        "policies": policy_scores,
        "radiated joules": energies_j,
        "reconstruction": _evaluate_decoder(
            images, maps, test_count, policies, output_directory, loader, config
        ),
    }
    (output_directory / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    return results


def _train_policies(
    training_footage: Sequence[Path],
    output_directory: Path,
    loader: EngineLoader,
    config: PaperConfig,
) -> dict[str, MapPolicy]:
    """Return the periodic policies and one K-SAC agent for each scenario, and plot the training."""
    predictor = loader.load_engine(MAP_PREDICTOR_NAME)
    sequences = build_map_sequences(
        training_footage,
        loader.bundle,
        np.random.default_rng(config.seed),
        config.synthetic_traffic,
    )
    periodic = {
        f"period {period}": create_periodic_policy(period) for period in experiments.PERIODS
    }
    policies = dict(periodic)
    learning_curves = {}
    periodic_scores = {}
    for name, steady in experiments.SCENARIOS.items():
        environment = MapEnv(sequences, predictor, steady)
        agent, rewards = experiments.train_agent(environment, config.agent_training_s, config.seed)
        policies[f"K-SAC, {name}"] = agent
        learning_curves[name] = rewards
        periodic_scores[name] = experiments.compare_policies(
            periodic, sequences, steady, predictor, config.scoring_episode_count
        )
    plots.plot_learning(learning_curves, periodic_scores).savefig(output_directory / "learning.png")
    return policies


def _evaluate_decoder(
    images: Array,
    maps: Array,
    test_count: int,
    policies: Mapping[str, MapPolicy],
    output_directory: Path,
    loader: EngineLoader,
    config: PaperConfig,
) -> dict[str, experiments.Table]:
    """Train the decoder on all but the last `test_count` frames, and score and plot it on those."""
    training_set = MappedFrames.with_median_reference(images[:-test_count], maps[:-test_count])
    test_set = MappedFrames(images[-test_count:], maps[-test_count:], training_set.reference)
    decoder = frame_decoder.train_decoder(
        training_set,
        config.decoder_widths,
        config.decoder_training_s,
        output_directory,
        config.seed,
    )
    scores = {
        name: frame_decoder.score_reconstruction(policies, test_set, steady, decoder, loader)
        for name, steady in experiments.SCENARIOS.items()
    }
    busiest_frame = test_set.select_frames(test_set.maps.sum((1, 2)).argmax(keepdims=True))
    paper_sampler = config.create_plot_sampler()
    samplers = {"paper's sampler": paper_sampler, "fast sampler": frame_decoder.FAST_SAMPLER}
    plots.plot_denoising_steps(busiest_frame, decoder, paper_sampler).savefig(
        output_directory / "denoising.png"
    )
    plots.plot_weather(busiest_frame, decoder, samplers).savefig(output_directory / "weather.png")
    plots.plot_policy_scores(scores).savefig(output_directory / "reconstruction.png")
    return scores

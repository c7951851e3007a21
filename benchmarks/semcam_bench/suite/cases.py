"""The latency benchmark's cases. A case yields steps; a step is timed, and its set-up is not."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from semcam import Segmenter, Sensor, SignEncoder
from semcam.inference.bundle import Bundle
from semcam.inference.comparison import create_example_inputs
from semcam.inference.loader import EngineLoader, open_bundle
from semcam.inference.model_specs import MODEL_SPECS
from semcam.inference.onnx_runtime import OnnxEngine
from semcam.link.encryption import PacketCipher, generate_key
from semcam.sources import Frame, open_source
from semcam.sources.synthetic import Street
from semcam.types import Size
from semcam_bench.baselines.knn_subtractor import KnnSubtractor
from semcam_bench.harness.scenes import estimate_fps
from semcam_runtime import Receiver, SignDecoder

Steps = Iterator[Callable[[], object]]

_SYNTHETIC_FPS = 25
_EMPTY_STREET_FRAMES = 26
_FULL_TRAFFIC_OFFSET_S = 8
_MAX_VIDEO_FRAMES = 500
_OPERATION_REPEATS = 200
_MODEL_REPEATS = 100


@dataclass(frozen=True)
class Workload:
    """The frames to time: `video`, or else a grid of `tiles` x `tiles` synthetic streets."""

    name: str
    size: Size = (320, 240)
    frame_count: int = 200
    tiles: int = 1
    video: Path | None = None

    def generate_frames(self) -> Iterator[Frame]:
        """Yield at most `frame_count` frames. A street starts empty, then cuts to full traffic."""
        if self.video:
            yield from itertools.islice(open_source(self.video), self.frame_count)
            return
        tile_size = (self.size[0] // self.tiles, self.size[1] // self.tiles)
        streets = [Street(tile_size, seed=seed) for seed in range(self.tiles**2)]
        for index in range(self.frame_count):
            timestamp_s = index / _SYNTHETIC_FPS
            if index < _EMPTY_STREET_FRAMES:
                images = [street.background for street in streets]
            else:
                street_time_s = timestamp_s + _FULL_TRAFFIC_OFFSET_S
                images = [street.render_frame(street_time_s).image for street in streets]
            row_starts = range(0, len(images), self.tiles)
            rows = [np.hstack(images[start : start + self.tiles]) for start in row_starts]
            yield Frame(np.vstack(rows), timestamp_s)


WORKLOADS = (
    Workload("240p"),
    Workload("720p", size=(1280, 720), frame_count=110),
    Workload("720p, crowded", size=(1280, 720), frame_count=90, tiles=3),
    Workload("1080p", size=(1920, 1080), frame_count=70),
    Workload("4K", size=(3840, 2160), frame_count=40),
)


def select_workloads(video: Path | None) -> Sequence[Workload]:
    """Return the workload of `video`, or the synthetic workloads if it is None."""
    if video is None:
        return WORKLOADS
    return [Workload(video.name, frame_count=_MAX_VIDEO_FRAMES, video=video)]


def _create_knn_steps(workload: Workload, _: EngineLoader) -> Steps:
    subtractor = KnnSubtractor()
    for frame in workload.generate_frames():
        yield functools.partial(subtractor.apply, frame.image)


def _create_segmenter_steps(workload: Workload, loader: EngineLoader) -> Steps:
    segmenter = Segmenter(fps=estimate_fps(workload.generate_frames()), models=loader)
    for frame in workload.generate_frames():
        yield functools.partial(segmenter.apply, frame.image)


def _create_sensor_steps(workload: Workload, loader: EngineLoader) -> Steps:
    sensor = Sensor(models=loader, key=generate_key())
    for frame in workload.generate_frames():
        yield functools.partial(sensor.push, *frame)


def _create_receiver_steps(workload: Workload, loader: EngineLoader) -> Steps:
    sensor, receiver = _create_endpoints(loader)
    for frame in workload.generate_frames():
        packets = sensor.push(*frame)
        yield functools.partial(_feed_and_render, receiver, packets, frame.timestamp_s)


def _create_end_to_end_steps(workload: Workload, loader: EngineLoader) -> Steps:
    sensor, receiver = _create_endpoints(loader)

    def transmit_frame(frame: Frame) -> None:
        _feed_and_render(receiver, sensor.push(*frame), frame.timestamp_s)

    for frame in workload.generate_frames():
        yield functools.partial(transmit_frame, frame)


def _create_endpoints(loader: EngineLoader) -> tuple[Sensor, Receiver]:
    key = generate_key()
    return Sensor(models=loader, key=key), Receiver(models=loader, key=key)


def _feed_and_render(receiver: Receiver, packets: list[bytes], timestamp_s: float) -> None:
    for packet in packets:
        receiver.feed(packet)
    receiver.render(timestamp_s)


def _create_encryption_steps(_: Workload, __: EngineLoader) -> Steps:
    cipher = PacketCipher(generate_key())
    return itertools.repeat(lambda: cipher.decrypt(cipher.encrypt(bytes(50))), _OPERATION_REPEATS)


def _create_sign_encoding_steps(_: Workload, loader: EngineLoader) -> Steps:
    encoder = SignEncoder(models=loader)
    crop = Street().background[:80, :80]
    return itertools.repeat(lambda: encoder.encode(crop), _OPERATION_REPEATS)


def _create_sign_decoding_steps(_: Workload, loader: EngineLoader) -> Steps:
    decoder = SignDecoder(models=loader)
    return itertools.repeat(lambda: decoder.decode(bytes(32)), _OPERATION_REPEATS)


def _create_model_steps(model_name: str, _: Workload, loader: EngineLoader) -> Steps:
    inputs = create_example_inputs(OnnxEngine(loader.bundle.read_graph(model_name)), model_name)
    engine = loader.load_engine(model_name)
    engine.run(inputs)  # Warm-up.
    return itertools.repeat(lambda: engine.run(inputs), _MODEL_REPEATS)


# The keys are the values of "stage" in the output of `semcam bench --json`.
_FRAME_STAGES = {
    "opencv knn": _create_knn_steps,
    "segmenter": _create_segmenter_steps,
    "sensor": _create_sensor_steps,
    "receiver": _create_receiver_steps,
    "end to end": _create_end_to_end_steps,
}
_OPERATION_STAGES = {
    "sealing": _create_encryption_steps,
    "sign encoding": _create_sign_encoding_steps,
    "sign decoding": _create_sign_decoding_steps,
}
_DECODER_STAGES = {"receiver", "end to end", "sign decoding"}


@dataclass(frozen=True)
class Case:
    """One row of the latency table. `workload` is None for a stage that takes no frames."""

    stage: str
    step_factory: Callable[[Workload, EngineLoader], Steps]
    workload: Workload | None
    bundle_directory: Path | None
    engine: str

    def create_steps(self) -> Steps:
        """Load the bundle, and return the steps to time."""
        loader = open_bundle(self.bundle_directory, self.engine)
        return self.step_factory(self.workload or WORKLOADS[0], loader)


def generate_cases(
    workloads: Sequence[Workload], bundle_directories: Sequence[Path | None], engines: Sequence[str]
) -> Iterator[Case]:
    """Yield each stage on the first bundle and engine, then the larger models on all of them."""
    first_directory = bundle_directories[0]
    has_decoders = "generator" in Bundle(first_directory).manifest.models
    skipped_stages = set() if has_decoders else _DECODER_STAGES
    for workload in (*workloads, None):
        stages = _OPERATION_STAGES if workload is None else _FRAME_STAGES
        for stage, step_factory in stages.items():
            if stage not in skipped_stages:
                yield Case(stage, step_factory, workload, first_directory, engines[0])
    for directory, engine in itertools.product(bundle_directories, engines):
        for name, model in Bundle(directory).manifest.models.items():
            if MODEL_SPECS[name].gpu == "faster":
                model_steps = functools.partial(_create_model_steps, name)
                yield Case(f"{name}, {model.precision}", model_steps, None, directory, engine)

"""Records each model's inputs while the sensor and the receiver process footage and signs."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from semcam import Sensor, SignEncoder, SymbolEncoder
from semcam.inference.base import Engine
from semcam.inference.loader import EngineLoader
from semcam.signs.satellite import CODE_SIZES, SatelliteLink
from semcam.sources import Frame
from semcam.types import Array
from semcam_runtime import Receiver, SignDecoder, SymbolDecoder

Inputs = dict[str, Array]
_MAX_FRAMES = 300
_MAX_SAMPLES = 200


@dataclass(eq=False)
class _RecordingEngine:
    engine: Engine
    recorded: list[Inputs]

    def run(self, inputs: Mapping[str, Array]) -> Inputs:
        self.recorded.append({name: array.copy() for name, array in inputs.items()})
        return self.engine.run(inputs)


class InputRecorder:
    """Wraps a loader, so that its engines record their inputs."""

    def __init__(self, loader: EngineLoader) -> None:
        self.bundle = loader.bundle
        self.engine_name = loader.engine_name
        self._loader = loader
        self._recorded: dict[str, list[Inputs]] = defaultdict(list)

    def load_engine(self, name: str) -> Engine:
        return _RecordingEngine(self._loader.load_engine(name), self._recorded[name])

    def sample_inputs(self, name: str) -> list[Inputs]:
        """Return a seeded random sample of the recorded inputs of the model `name`."""
        recorded = self._recorded[name]
        return random.Random(0).sample(recorded, min(len(recorded), _MAX_SAMPLES))

    def process_frames(self, frames: Iterable[Frame]) -> None:
        """Encode, decode and render the first frames."""
        sensor = Sensor(models=self)
        receiver = Receiver(models=self)
        for image, time_s, _ in itertools.islice(frames, _MAX_FRAMES):
            for packet in sensor.push(image, time_s):
                receiver.feed(packet)
            receiver.render(time_s)

    def process_signs(self, crops: Iterable[Array]) -> None:
        """Encode and decode each crop, both as bytes and as channel symbols."""
        encoder = SignEncoder(128, models=self)
        decoder = SignDecoder(models=self)
        symbol_encoders = [SymbolEncoder(code, models=self) for code in CODE_SIZES]
        symbol_decoder = SymbolDecoder(models=self)
        rng = np.random.default_rng(0)
        for crop, symbol_encoder in zip(crops, itertools.cycle(symbol_encoders)):
            decoder.decode(encoder.encode(crop)[: rng.integers(8, 129)])
            symbols = symbol_encoder.encode(crop)
            received, gain = SatelliteLink().transmit(symbols, power_dbm=15, rng=rng)
            symbol_decoder.decode(received, gain, noise_power=1)

"""Decodes a sign's code, report or radio symbols to its class and its image."""

from dataclasses import dataclass, field

import numpy as np

from semcam.errors import InputError, PacketError
from semcam.inference.loader import Models, open_bundle
from semcam.signs.code import MIN_KNOWN_CONFIDENCE, CodeLayout
from semcam.signs.report import Report, get_model_id, is_report
from semcam.signs.satellite import CODE_SIZES, VALUES_PER_CHANNEL, equalize
from semcam.types import Array
from semcam.validation import is_number, validate_bytes

_SYMBOL_COUNTS = [code * VALUES_PER_CHANNEL // 2 for code in CODE_SIZES]


@dataclass(frozen=True, eq=False)
class Sign:
    """A decoded sign."""

    label: int
    """The index of the most probable class, even if the sign is unknown."""
    name: str
    confidence: float
    """The estimated probability that the sign is of that class."""
    image: Array = field(repr=False)
    """A generated 34x34 uint8 image: BGR from a code, and gray from symbols."""
    report: Report | None = None
    """The geolocation and timestamp, if the sign came in a report."""

    @property
    def known(self) -> bool:
        """Whether the sign is probably of one of the model's classes."""
        return self.confidence >= MIN_KNOWN_CONFIDENCE


class SignDecoder:
    """Decodes the codes and reports of a `SignEncoder`.

    Args:
        models: The directory of the encoder's bundle. The default is the bundle in the package.
        engine: The inference engine's name.

    >>> from semcam import SignEncoder
    >>> sign = SignDecoder().decode(SignEncoder().encode(np.zeros((60, 50), np.uint8)))
    >>> sign.known, sign.image.shape
    (False, (34, 34, 3))
    """

    def __init__(self, *, models: Models = None, engine: str = "auto") -> None:
        loader = open_bundle(models, engine)
        self.classes = loader.bundle.get_model("sign_decoder").classes
        """The class names, by label."""
        self._engine = loader.load_engine("sign_decoder")
        self._layout = CodeLayout(len(self.classes))
        self._model_id = get_model_id(loader.bundle)

    def decode(self, code: bytes) -> Sign:
        """Decode a code of 8 to 128 bytes or a report. Raise `PacketError` if it is neither."""
        content = validate_bytes(code, "a sign code", PacketError)
        if is_report(content):
            return self.decode_report(content)
        return self._decode_code(content, report=None)

    def decode_report(self, content: bytes) -> Sign:
        """Decode a report. Unlike `decode`, this never parses a damaged report as a code."""
        report = Report.from_bytes(validate_bytes(content, "a report", PacketError))
        if report.model != self._model_id:
            raise PacketError(
                f"the report is from sign model {report.model}, expected {self._model_id}"
            )
        return self._decode_code(report.code, report)

    def _decode_code(self, content: bytes, report: Report | None) -> Sign:
        code = self._layout.unpack(content)
        inputs = {
            "latents": code.latents[None],
            "label": np.array([code.label], np.int64),
            "size": np.array([len(content)], np.float32),
        }
        image = _to_uint8(self._engine.run(inputs)["picture"][0])
        return Sign(code.label, self.classes[code.label], code.confidence, image, report)


class SymbolDecoder:
    """Decodes what a software radio received from a `SymbolEncoder`, as in the sign paper."""

    def __init__(self, *, models: Models = None, engine: str = "auto") -> None:
        loader = open_bundle(models, engine)
        self.classes = loader.bundle.get_model("symbol_decoder").classes
        self._engine = loader.load_engine("symbol_decoder")

    def decode(self, symbols: Array, gain: Array | complex = 1, noise_power: float = 0.01) -> Sign:
        """Equalize and decode `symbols`, which are `gain` times those transmitted, plus noise.

        Args:
            symbols: The complex symbols of one sign.
            gain: The channel gain: one number, or one for each symbol.
            noise_power: The variance of the noise in a symbol.
        """
        _check_symbols(symbols, gain, noise_power)
        scale = noise_power**-0.5
        padded = np.zeros((1, max(_SYMBOL_COUNTS)), np.complex64)
        padded[0, : len(symbols)] = equalize(np.multiply(symbols, scale), np.multiply(gain, scale))
        outputs = self._engine.run({"values": padded.view(np.float32)})
        probabilities = outputs["chances"][0]
        label = int(probabilities.argmax())
        image = _to_uint8(outputs["grey"][0])
        return Sign(label, self.classes[label], float(probabilities[label]), image)


def _check_symbols(symbols: Array, gain: Array | complex, noise_power: float) -> None:
    shape = np.shape(symbols)
    if len(shape) != 1 or shape[0] not in _SYMBOL_COUNTS:
        raise InputError(f"symbols must have a length in {_SYMBOL_COUNTS}, got shape {shape}")
    if np.shape(gain) not in ((), (1,), shape):
        raise InputError(f"gain must be a scalar or have shape {shape}, got {np.shape(gain)}")
    if not (is_number(noise_power) and noise_power > 0):
        raise InputError(f"noise_power must be above 0, got {noise_power!r}")
    if not (np.isfinite(symbols).all() and np.isfinite(gain).all()):
        raise InputError("symbols and gain must be finite")


def _to_uint8(image: Array) -> Array:
    return np.asarray((image.clip(0, 1) * 255).round(), np.uint8)

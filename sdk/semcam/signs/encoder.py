"""The vehicle's encoders, which turn the crop of a sign into a code, a report or radio symbols."""

import time

import numpy as np

from semcam.errors import InputError
from semcam.inference.loader import Models, open_bundle
from semcam.signs.code import CodeLayout, SignCode, check_code_size
from semcam.signs.preprocessing import preprocess_crop
from semcam.signs.report import MAX_CODE_BYTES, Report, get_model_id
from semcam.signs.satellite import CODE_SIZES, VALUES_PER_CHANNEL
from semcam.types import Array


class SignEncoder:
    """Classifies a sign and compresses its image.

    Args:
        size: The length of each code, from 8 to 128 bytes.
        models: A bundle's directory. The default is the bundle in the package.
        engine: The inference engine's name.

    >>> len(SignEncoder(size=11).encode(np.zeros((60, 50), np.uint8)))
    11
    """

    def __init__(self, size: int = 32, *, models: Models = None, engine: str = "auto") -> None:
        self.size = check_code_size(size)
        loader = open_bundle(models, engine)
        self._classifier = loader.load_engine("sign_classifier")
        self._encoder = loader.load_engine("sign_encoder")
        self._layout = CodeLayout(len(loader.bundle.get_model("sign_encoder").classes))
        self._model_id = get_model_id(loader.bundle)

    def classify(self, crop: Array) -> tuple[int, float]:
        """Return the label that `encode` would send, and its confidence before quantization."""
        return self._classify_image(preprocess_crop(crop))

    def encode(self, crop: Array) -> bytes:
        """Encode a BGR, BGRA or gray uint8 crop of any size.

        The result may be truncated to any length from 8 bytes.
        """
        image = preprocess_crop(crop)
        label, confidence = self._classify_image(image)
        outputs = self._encoder.run({"picture": image[None], "label": np.array([label], np.int64)})
        code = SignCode(label, confidence, outputs["latents"][0])
        return self._layout.pack(code, self.size)

    def report(
        self,
        crop: Array,
        latitude: float,
        longitude: float,
        heading: float,
        timestamp: float | None = None,
    ) -> bytes:
        """Return a report of at most 51 bytes: a code, and where and when the sign was passed.

        Args:
            crop: The image of the sign, as for `encode`.
            latitude: In degrees north.
            longitude: In degrees east.
            heading: The vehicle's direction, in degrees clockwise from north.
            timestamp: In Unix time. The default is now.
        """
        if timestamp is None:
            timestamp = time.time()
        code = self.encode(crop)[:MAX_CODE_BYTES]
        return Report(self._model_id, latitude, longitude, heading, timestamp, code).to_bytes()

    def _classify_image(self, image: Array) -> tuple[int, float]:
        # The last output is the unknown class, which lowers the confidence but is never the label.
        probabilities = self._classifier.run({"picture": image[None]})["chances"][0, :-1]
        return int(probabilities.argmax()), float(probabilities.max())


class SymbolEncoder:
    """The paper's analog (joint source-channel) encoder, for a software radio.

    Args:
        code: The number of latent channels to transmit: 16, 32, 64 or 128.
        models: A bundle's directory. The default is the bundle in the package.
        engine: The inference engine's name.

    >>> symbols = SymbolEncoder(code=16).encode(np.zeros((60, 50), np.uint8))
    >>> len(symbols), round(float(np.mean(np.abs(symbols) ** 2)), 3)
    (72, 1.0)
    """

    def __init__(self, code: int = 64, *, models: Models = None, engine: str = "auto") -> None:
        if code not in CODE_SIZES:
            raise InputError(f"code must be 16, 32, 64 or 128, got {code!r}")
        self.code = int(code)
        self._encoder = open_bundle(models, engine).load_engine("symbol_encoder")

    def encode(self, crop: Array) -> Array:
        """Return 4.5 times `code` complex symbols, of mean power 1."""
        inputs = {"picture": preprocess_crop(crop)[None], "code": np.array([self.code], np.float32)}
        values: Array = self._encoder.run(inputs)["values"][0]
        return values[: VALUES_PER_CHANNEL * self.code].view(np.complex64)

"""Schemes that send a gray sign over the satellite link: the paper's, and its baselines."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from semcam import SymbolEncoder
from semcam.signs.code import IMAGE_SIZE
from semcam.signs.satellite import VALUES_PER_CHANNEL, SatelliteLink
from semcam.types import Array
from semcam_bench.signs.digital import to_gray
from semcam_export.data.sign_dataset import LabelledImages
from semcam_runtime import SymbolDecoder

_QAM_LEVELS = np.array([-3, -1, 3, 1]) / math.sqrt(10)  # indexed by two Gray-coded bits
_QAM_SYMBOLS_PER_BYTE = 2
_BLANK_IMAGE = np.full((IMAGE_SIZE, IMAGE_SIZE), 90, np.uint8)
_JPEG_QUALITY = 50
_JPEG_SCAN_MARKER = b"\xff\xda"
_JPEG_SCAN_HEADER_BYTES = 10
_JPEG_TRAILER_BYTES = 2
_WEBP_HEADER_BYTES = 30


class Reception(NamedTuple):
    """What the receiver recovered of the test signs, and the mean cost of one."""

    labels: Array | None
    images: Array
    symbol_count: float
    source_bytes: float | None


Scheme = Callable[[float], Reception]
"""Transmits the test signs at a power in dBm."""


@dataclass(frozen=True)
class SchemeFactory:
    """Creates schemes that share a channel, a dataset and a random generator."""

    link: SatelliteLink
    train: LabelledImages
    test: LabelledImages
    rng: np.random.Generator

    def create_autoencoder(self, encoder: SymbolEncoder, decoder: SymbolDecoder) -> Scheme:
        symbols = np.array([encoder.encode(image) for image in self.test.images])

        def transmit(power_dbm: float) -> Reception:
            received, gains = self.link.transmit(symbols, power_dbm, self.rng)
            signs = [
                decoder.decode(row, gain, noise_power=1)
                for row, gain in zip(received, gains, strict=True)
            ]
            return Reception(
                labels=np.array([sign.label for sign in signs]),
                images=np.array([sign.image for sign in signs]),
                symbol_count=symbols.shape[1],
                source_bytes=None,
            )

        return transmit

    def create_uncoded(self, classifier: SVC | MLPClassifier) -> Scheme:
        """Send each pixel as two 16-QAM symbols. `classifier` is fitted on clean images."""
        classifier.fit(_standardize(_get_gray_images(self.train)), self.train.labels)
        test_images = _get_gray_images(self.test)

        def transmit(power_dbm: float) -> Reception:
            rows = [self._transmit_qam(image.ravel(), power_dbm) for image in test_images]
            images = np.reshape(rows, test_images.shape)
            return Reception(
                labels=classifier.predict(_standardize(images)),
                images=images,
                symbol_count=_QAM_SYMBOLS_PER_BYTE * IMAGE_SIZE**2,
                source_bytes=IMAGE_SIZE**2,
            )

        return transmit

    def create_jpeg(self) -> Scheme:
        """Send a JPEG's scan data as 16-QAM. A file that no longer decodes gives a blank image."""
        options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
        files = [cv2.imencode(".jpg", image, options)[1] for image in _get_gray_images(self.test)]
        scan_start = files[0].tobytes().index(_JPEG_SCAN_MARKER) + _JPEG_SCAN_HEADER_BYTES
        scan = slice(scan_start, -_JPEG_TRAILER_BYTES)
        mean_bytes = float(np.mean([len(file[scan]) for file in files]))

        def transmit(power_dbm: float) -> Reception:
            images = []
            for file in files:
                received = file.copy()
                received[scan] = self._transmit_qam(file[scan], power_dbm)
                images.append(_decode_damaged_jpeg(received))
            return Reception(None, np.array(images), _QAM_SYMBOLS_PER_BYTE * mean_bytes, mean_bytes)

        return transmit

    def create_ideal_webp(self, code: int) -> Scheme:
        """Send the best WebP image, without its header, that fits the channel's capacity."""
        symbol_count = code * VALUES_PER_CHANNEL // 2
        candidates = [_encode_webp_candidates(image) for image in _get_gray_images(self.test)]

        def transmit(power_dbm: float) -> Reception:
            capacities_bytes = self._sample_capacities_bits(symbol_count, power_dbm) / 8
            images = [
                next(image for size, image in ranked if size <= capacity_bytes)
                for ranked, capacity_bytes in zip(candidates, capacities_bytes, strict=True)
            ]
            return Reception(None, np.array(images), symbol_count, float(capacities_bytes.mean()))

        return transmit

    def create_label_only(self, labels: Array, code: int) -> Scheme:
        """Send the transmitter's own `labels`, ideally coded. The image is the class's mean."""
        symbol_count = code * VALUES_PER_CHANNEL // 2
        train_images = _get_gray_images(self.train)
        class_count = self.train.labels.max() + 1
        class_means = np.array(
            [train_images[self.train.labels == label].mean(0) for label in range(class_count)],
            np.uint8,
        )
        label_bits = math.log2(class_count)

        def transmit(power_dbm: float) -> Reception:
            is_delivered = self._sample_capacities_bits(symbol_count, power_dbm) >= label_bits
            received = np.where(is_delivered, labels, 0)
            return Reception(received, class_means[received], symbol_count, label_bits / 8)

        return transmit

    def _transmit_qam(self, content: Array, power_dbm: float) -> Array:
        """Send bytes as uncoded 16-QAM, and return the maximum-likelihood bytes."""
        level_indices = np.unpackbits(content).reshape(-1, 2) @ (2, 1)
        symbols = _QAM_LEVELS[level_indices].view(complex)
        received, gain = self.link.transmit(symbols, power_dbm, self.rng)
        nearest = np.abs((received / gain).view(float)[:, None] - _QAM_LEVELS).argmin(1)
        return np.packbits(np.column_stack([nearest >> 1, nearest & 1]))

    def _sample_capacities_bits(self, symbol_count: int, power_dbm: float) -> Array:
        """Return the Shannon capacity of a random channel realization for each test sign."""
        zero_symbols = np.zeros((len(self.test.labels), symbol_count), np.complex64)
        _, gain = self.link.transmit(zero_symbols, power_dbm, self.rng)
        return np.asarray(np.log2(1 + np.abs(gain) ** 2).mean(1) * symbol_count)


def _decode_damaged_jpeg(content: Array) -> Array:
    try:  # with Pillow, because OpenCV prints a line for each damaged file
        return np.asarray(Image.open(io.BytesIO(content.tobytes())))
    except OSError:
        return _BLANK_IMAGE


def _get_gray_images(examples: LabelledImages) -> Array:
    return np.array([to_gray(image) for image in examples.images])


def _standardize(images: Array) -> Array:
    rows = images.reshape(len(images), -1).astype(np.float32)
    return np.asarray((rows - rows.mean(1, keepdims=True)) / (rows.std(1, keepdims=True) + 1))


def _encode_webp_candidates(image: Array) -> list[tuple[int, Array]]:
    """Return the byte count and decoded image of several encodings, the most accurate first."""
    candidates: list[tuple[int, Array]] = [(0, _BLANK_IMAGE)]
    for size in (8, 16, 24, 32, IMAGE_SIZE):
        downscaled = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
        for quality in (1, 3, *range(6, 100, 6)):
            file = cv2.imencode(".webp", downscaled, [cv2.IMWRITE_WEBP_QUALITY, quality])[1]
            decoded = np.asarray(cv2.imdecode(file, cv2.IMREAD_GRAYSCALE))
            upscaled = cv2.resize(decoded, image.shape, interpolation=cv2.INTER_CUBIC)
            candidates.append((len(file) - _WEBP_HEADER_BYTES, upscaled))
    return sorted(candidates, key=lambda candidate: cv2.norm(candidate[1], image))

"""The validation scores that decide whether newly trained sign models replace the previous ones."""

from collections.abc import Sequence

import numpy as np
import torch

from semcam.inference.base import Engine
from semcam.signs.code import MIN_KNOWN_CONFIDENCE, CodeLayout, SignCode
from semcam.signs.satellite import SatelliteLink
from semcam.types import Array
from semcam_export.data.sign_dataset import LabelledImages
from semcam_export.models import sign_jscc
from semcam_export.models.sign_autoencoder import compute_luma, compute_ssim
from semcam_export.training.model_selection import EngineLookup

_CODE_BYTES = 32


def compute_accuracy(classifier: Engine, examples: LabelledImages) -> float:
    """Return the fraction of `examples` whose most probable class is correct, known or not."""
    labels = _classify(classifier, examples.images).argmax(1)
    return float(np.mean(labels == examples.labels))


def compute_open_set_score(
    classifier: Engine, known: LabelledImages, unknown_images: Array
) -> float:
    """Return the mean of two rates: `known` accepted and correct, and `unknown_images` rejected."""
    probabilities = _classify(classifier, known.images)
    is_correct = probabilities[np.arange(len(probabilities)), known.labels] >= MIN_KNOWN_CONFIDENCE
    is_rejected = _classify(classifier, unknown_images).max(1) < MIN_KNOWN_CONFIDENCE
    return float(is_correct.mean() + is_rejected.mean()) / 2


def compute_autoencoder_ssim(
    get_engine: EngineLookup, examples: LabelledImages, class_count: int
) -> float:
    """Return the mean SSIM of `examples` after coding them in 32 bytes."""
    encoder = get_engine("sign_encoder")
    decoder = get_engine("sign_decoder")
    layout = CodeLayout(class_count)
    decoded_images = []
    for image, label in zip(*examples, strict=True):
        latents = encoder.run({"picture": image[None], "label": label[None]})["latents"][0]
        code = layout.unpack(layout.pack(SignCode(int(label), 1, latents), _CODE_BYTES))
        inputs = {
            "latents": code.latents[None],
            "label": label[None],
            "size": np.array([_CODE_BYTES], np.float32),
        }
        decoded_images.append(decoder.run(inputs)["picture"][0] * 255)
    decoded_luma = compute_luma(torch.from_numpy(np.array(decoded_images)))
    return _compute_mean_ssim(decoded_luma, examples.images)


def compute_jscc_score(
    get_engine: EngineLookup,
    examples: LabelledImages,
    link: SatelliteLink,
    codes: Sequence[int],
    power_range_dbm: tuple[float, float],
) -> float:
    """Return the mean of accuracy and SSIM over `link`, at seeded code sizes and powers."""
    encoder = get_engine("symbol_encoder")
    decoder = get_engine("symbol_decoder")
    rng = np.random.default_rng(0)
    outputs = []
    for image in examples.images:
        code = rng.choice(codes, 1).astype(np.float32)
        values = encoder.run({"picture": image[None], "code": code})["values"]
        power_dbm = rng.uniform(*power_range_dbm, (1, 1))
        received = sign_jscc.simulate_channel(
            link, torch.from_numpy(values), torch.from_numpy(code), power_dbm, rng
        )
        outputs.append(decoder.run({"values": received.numpy()}))
    labels = np.array([output["chances"].argmax() for output in outputs])
    luma = torch.from_numpy(np.concatenate([output["grey"] for output in outputs])) * 255
    accuracy = float(np.mean(labels == examples.labels))
    return (accuracy + _compute_mean_ssim(luma, examples.images)) / 2


def _classify(classifier: Engine, images: Array) -> Array:
    """Return the probabilities of the known classes."""
    return np.array([classifier.run({"picture": x[None]})["chances"][0, :-1] for x in images])


def _compute_mean_ssim(luma: torch.Tensor, target_images: Array) -> float:
    return compute_ssim(luma, compute_luma(torch.from_numpy(target_images))).mean().item()

"""Loads a bundle's larger models as PyTorch modules."""

from collections.abc import Callable

from torch import nn

from semcam.inference.bundle import Bundle
from semcam_export.deployment.weights import load_weights
from semcam_export.models.diffusion_unet import Generator
from semcam_export.models.segmenter import SegmenterNet
from semcam_export.models.sign_autoencoder import SignImageDecoder, SignImageEncoder
from semcam_export.models.sign_classifier import SignClassifier
from semcam_export.models.sign_jscc import JsccDecoder, JsccEncoder
from semcam_export.models.upsampler import Upsampler

_MODEL_FACTORIES: dict[str, Callable[[int], nn.Module]] = {
    "segmenter": lambda _: SegmenterNet(),
    "generator": lambda _: Generator(),
    "enlarger": lambda _: Upsampler(),
    "sign_classifier": SignClassifier,
    "sign_encoder": SignImageEncoder,
    "sign_decoder": SignImageDecoder,
    "symbol_encoder": lambda _: JsccEncoder(),
    "symbol_decoder": JsccDecoder,
}


def load_network(bundle: Bundle, name: str) -> nn.Module:
    """Return the model `name` of `bundle`, in inference mode."""
    model = _MODEL_FACTORIES[name](len(bundle.get_model(name).classes))
    load_weights(model, bundle, name)
    return model.eval().requires_grad_(False)

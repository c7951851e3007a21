"""The receiving side of semcam: packets in, objects and images out."""

from typing import TYPE_CHECKING

from semcam._lazy import create_lazy_getattr

if TYPE_CHECKING:
    from semcam_runtime.receiver import Receiver
    from semcam_runtime.rendering.sampler import Sampler
    from semcam_runtime.scene import Scene, SceneObject
    from semcam_runtime.signs.decoder import Sign, SignDecoder, SymbolDecoder
    from semcam_runtime.signs.sign_map import PlacedSign, SignMap

__all__ = [
    "PlacedSign",
    "Receiver",
    "Sampler",
    "Scene",
    "SceneObject",
    "Sign",
    "SignDecoder",
    "SignMap",
    "SymbolDecoder",
]

__getattr__ = create_lazy_getattr(
    __name__,
    {
        "PlacedSign": "signs.sign_map",
        "Receiver": "receiver",
        "Sampler": "rendering.sampler",
        "Scene": "scene",
        "SceneObject": "scene",
        "Sign": "signs.decoder",
        "SignDecoder": "signs.decoder",
        "SignMap": "signs.sign_map",
        "SymbolDecoder": "signs.decoder",
    },
)

"""The sensor's segmentation on its own, with the interface of OpenCV's background subtractors."""

from collections.abc import Iterable

from semcam.errors import InputError
from semcam.imaging.transforms import to_bgr
from semcam.inference.loader import Models, open_bundle
from semcam.perception.config import PerceptionConfig
from semcam.perception.pipeline import Perception
from semcam.perception.zone_mask import Zone
from semcam.types import Array
from semcam.validation import is_number


class Segmenter:
    """Segments the frames of one fixed camera, given in order.

    It samples frames as a `Sensor` does, and extrapolates the masks of the frames between.

    Args:
        fps: The approximate frame rate. The other options are those of `Sensor`.

    >>> import numpy as np
    >>> Segmenter().apply(np.zeros((240, 320, 3), np.uint8)).shape
    (240, 320)
    """

    def __init__(
        self,
        *,
        fps: float = 25,
        models: Models = None,
        engine: str = "auto",
        ignore: Iterable[Zone] = (),
        sensing_rate: float | None = None,
    ) -> None:
        if not (is_number(fps) and 0 < fps < 1e6):
            raise InputError(f"fps must be a number above 0 and below 1e6, not {fps!r}")
        self._frame_interval_s = 1 / fps
        self._perception = Perception(
            open_bundle(models, engine).load_engine("segmenter"),
            ignore=ignore,
            sensing_rate=sensing_rate,
            config=PerceptionConfig(detect_video_faults=False, estimate_background=False),
        )

    def apply(self, frame: Array) -> Array:
        """Return a uint8 mask of the frame's size: 255 on objects, 0 elsewhere."""
        frame = to_bgr(frame)
        self._perception.advance_by(self._frame_interval_s)
        self._perception.process(frame, timestamp_s=None)
        return self._perception.predict_mask(frame)

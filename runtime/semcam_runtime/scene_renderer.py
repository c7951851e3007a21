"""Renders the state of a `StreamDecoder` as a `Scene`."""

import threading

from semcam.imaging.transforms import get_size
from semcam.inference.loader import EngineLoader
from semcam.stream.object_history import PredictedObject
from semcam.stream.timeline import to_ticks
from semcam_runtime.rendering.renderer import Renderer
from semcam_runtime.rendering.sampler import Sampler
from semcam_runtime.rendering.sprite_generator import SpriteGenerator
from semcam_runtime.scene import Scene, to_scene_objects
from semcam_runtime.stream_decoder import StreamDecoder


class SceneRenderer:
    """Any thread may call it, while another feeds `decoder`."""

    def __init__(
        self, decoder: StreamDecoder, loader: EngineLoader, sampler: Sampler | None = None
    ) -> None:
        self.decoder = decoder
        self._sprite_generator = SpriteGenerator(loader, sampler or Sampler())
        self._renderer = Renderer(self._sprite_generator)
        # Rendering is slow, so it has its own lock and blocks no packet.
        self._render_lock = threading.Lock()

    def render_scene(self, timestamp: float | None, now: float) -> Scene | None:
        """Render the sensor time `timestamp`, or the live scene at the Unix time `now` if None."""
        with self.decoder.lock:
            if not (result := self.decoder.find_timeline(timestamp, now)):
                return None
            timestamp, timeline, status = result
            tick = to_ticks(timestamp)
            predicted_objects = timeline.objects.predict_objects(tick)
            omitted_count = timeline.get_omitted_count(tick)
            blind_reason = timeline.get_blind_reason(tick) if status == "blind" else None
            background = timeline.background.get_image()

        def find_previous(item: PredictedObject) -> PredictedObject | None:
            with self.decoder.lock:
                return timeline.objects.predict_before_shape_update(item, tick)

        with self._render_lock:
            image = self._renderer.draw(background, predicted_objects, find_previous)
        objects = to_scene_objects(predicted_objects, get_size(image))
        return Scene(
            timestamp, status, objects, omitted_count, image, predicted_objects, blind_reason
        )

    def clear_cache(self) -> None:
        """Free the cached sprites and the decoded background."""
        self._renderer = Renderer(self._sprite_generator)
        self.decoder.release_background_image()

"""The receiving end of one camera: a facade over the stream decoder and the renderer."""

import time

from semcam.errors import PacketError
from semcam.inference.loader import Models, open_bundle
from semcam.stream.prediction import Predictor
from semcam.stream.timeline import Status, Timeline, to_ticks
from semcam.validation import validate_bytes, validate_timestamp
from semcam.wire.messages import Request, TotalsMessage, write_message
from semcam_runtime.photo_assembler import Photo
from semcam_runtime.rendering.sampler import Sampler
from semcam_runtime.scene import Scene, SceneObject, to_scene_objects
from semcam_runtime.scene_renderer import SceneRenderer
from semcam_runtime.secure_channel import SecureChannel
from semcam_runtime.stream_decoder import PhotoCompleted, StreamDecoder


class Receiver:
    """Decodes one camera's packets, and renders its scene at any timestamp.

    Args:
        models: A model bundle's directory. The default is the built-in bundle.
        key: The sensor's encryption key.

    >>> import numpy as np, semcam
    >>> receiver = Receiver()
    >>> for packet in semcam.Sensor().push(np.zeros((240, 320, 3), np.uint8), 0.0):
    ...     receiver.feed(packet)
    >>> scene = receiver.render(0.5)
    >>> scene.image.shape, scene.objects, scene.status
    ((240, 320, 3), [], 'live')
    """

    def __init__(
        self,
        *,
        models: Models = None,
        engine: str = "auto",
        sampler: Sampler | None = None,
        key: bytes | None = None,
    ) -> None:
        loader = open_bundle(models, engine)
        self.decoder = StreamDecoder(Predictor(loader.load_engine("predictor")))
        self.photo: Photo | None = None
        """The latest complete photo."""
        self._renderer = SceneRenderer(self.decoder, loader, sampler)
        self._channel = None if key is None else SecureChannel(key)

    @property
    def timeline(self) -> Timeline | None:
        """The epoch that is followed."""
        return self.decoder.timeline

    @property
    def totals(self) -> TotalsMessage | None:
        """The latest message from a `TotalsSensor`."""
        return self.decoder.totals

    @property
    def delay_s(self) -> float:
        """How far the live scene runs behind the fastest packets."""
        return self.decoder.clock.delay_s

    def feed(self, packet: bytes, received_at: float | None = None) -> None:
        """Decode a packet, or raise `PacketError` and leave the state unchanged.

        `received_at` is its arrival in Unix time, by default now. Only live rendering uses it.
        """
        received_at = _resolve_time(received_at)
        packet = validate_bytes(packet, "a packet", PacketError)
        with self.decoder.lock:
            if self._channel:
                packet, number = self._channel.cipher.decrypt(packet)
                self._channel.admit_number(number)
            for event in self.decoder.feed(packet, received_at):
                if isinstance(event, PhotoCompleted):
                    self.photo = event.photo

    def live_timestamp(self, now: float | None = None) -> float | None:
        """Return the sensor time to show at the Unix time `now`, less the playout delay."""
        return self.decoder.get_live_timestamp(_resolve_time(now))

    def status(self, now: float | None = None) -> Status | None:
        """Return the live scene's status at the Unix time `now`, without rendering."""
        return self.decoder.get_status(_resolve_time(now))

    def objects(self, timestamp: float | None = None) -> list[SceneObject]:
        """Return the objects that `render` would, without rendering."""
        with self.decoder.lock:
            result = self.decoder.find_timeline(_validate_sensor_time(timestamp), time.time())
            if result is None:
                return []
            timestamp, timeline, _ = result
            predicted_objects = timeline.objects.predict_objects(to_ticks(timestamp))
        return to_scene_objects(predicted_objects, timeline.parameters.size)

    def render(self, timestamp: float | None = None, *, now: float | None = None) -> Scene | None:
        """Render the sensor time `timestamp`, or by default the live scene at the Unix time `now`.

        Return None if nothing is known of that time: it is before the first packet that describes
        the stream, or over two minutes before the newest.
        """
        return self._renderer.render_scene(_validate_sensor_time(timestamp), _resolve_time(now))

    def release(self) -> None:
        """Free the pixels that rendering caches. The next `render` computes them again."""
        self._renderer.clear_cache()

    def photo_request(self) -> Request:
        """Return the request for a real photo, or for the missing parts of one."""
        return self.decoder.build_photo_request()

    def background_request(self) -> Request | None:
        """Return the request for missing background blocks, if there are any."""
        return self.decoder.build_background_request()

    def downlink(self, request: Request) -> bytes:
        """Return a request as the bytes for `Sensor.feed`."""
        return self._channel.encrypt_request(request) if self._channel else write_message(request)


def _validate_sensor_time(timestamp: float | None) -> float | None:
    return None if timestamp is None else validate_timestamp(timestamp)


def _resolve_time(unix_time: float | None) -> float:
    return time.time() if unix_time is None else validate_timestamp(unix_time)

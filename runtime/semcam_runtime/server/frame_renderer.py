"""Renders a camera's scene as JPEG frames."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

import cv2
import numpy as np

from semcam.imaging.transforms import get_size
from semcam.types import Array, Size
from semcam_runtime.rendering.overlay import draw_label, draw_overlay
from semcam_runtime.scene_renderer import SceneRenderer
from semcam_runtime.server.ingest.snapshot import CameraHandle
from semcam_runtime.stream_decoder import StreamDecoder

FPS = 15
MAX_WIDTH = 1920
_PLACEHOLDER_SIZE = (640, 360)
_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 85]
_THREAD_COUNT = 8
_IDLE_TIMEOUT_S = 30  # after which an unviewed camera's renderer and its pixels are freed
_CACHE_MARGIN_S = 0.005  # or a viewer that wakes on time could get the same frame again


@dataclass(frozen=True)
class RenderedFrame:
    jpeg: bytes
    size: Size
    timestamp_s: float
    """The Unix time that it shows."""
    scene_json: str
    """Its objects and status."""


class FrameRenderer:
    """Renders live frames on demand. Viewers that ask in the same frame period share one."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(_THREAD_COUNT)
        self._cache: dict[tuple[StreamDecoder, int | None], asyncio.Future[RenderedFrame]] = {}
        self._renderers: dict[StreamDecoder, tuple[SceneRenderer, asyncio.TimerHandle]] = {}
        self.frame_count = 0

    async def get_live_frame(self, camera: CameraHandle, width: int | None) -> RenderedFrame:
        loop = asyncio.get_running_loop()
        camera.viewed.set()
        key = (camera.decoder, width)
        if key not in self._cache:
            renderer = self._get_renderer(camera)
            future = loop.run_in_executor(
                self._executor, _render_live_frame, camera, renderer, width
            )
            expiry_s = get_next_frame_time(loop.time()) - _CACHE_MARGIN_S
            future.add_done_callback(lambda _: loop.call_at(expiry_s, self._cache.pop, key))
            self._cache[key] = future
            self.frame_count += 1
        return await asyncio.shield(self._cache[key])

    def _get_renderer(self, camera: CameraHandle) -> SceneRenderer:
        """Return the camera's renderer, and restart its idle timeout."""
        if camera.decoder in self._renderers:
            renderer, timer = self._renderers[camera.decoder]
            timer.cancel()
        else:
            renderer = SceneRenderer(camera.decoder, camera.loader)
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_IDLE_TIMEOUT_S, self._release_renderer, camera.decoder)
        self._renderers[camera.decoder] = renderer, timer
        return renderer

    def _release_renderer(self, decoder: StreamDecoder) -> None:
        del self._renderers[decoder]
        decoder.release_background_image()


def render_frame(
    renderer: SceneRenderer, now_s: float, width: int | None, caption: str = "GENERATED"
) -> RenderedFrame:
    """Render the scene that is live at the Unix time `now_s`."""
    scene = renderer.render_scene(timestamp=None, now=now_s)
    native_size = get_size(scene.image) if scene else _PLACEHOLDER_SIZE
    size = _get_output_size(native_size, width)
    fields: dict[str, object] = {"status": "waiting", "objects": []}
    if scene:
        fields = {
            "status": scene.status,
            "timestamp": scene.timestamp,
            "left_out": scene.left_out,
            "size": native_size,
            "objects": [asdict(item) for item in scene.objects],
        }
    jpeg = _encode_jpeg(draw_overlay(scene, size, caption))
    return RenderedFrame(jpeg, size, now_s - renderer.decoder.clock.delay_s, json.dumps(fields))


def letterbox_frame(frame: RenderedFrame, size: Size) -> RenderedFrame:
    """Scale a frame to fit `size`, and pad the rest with black."""
    image = cv2.imdecode(np.frombuffer(frame.jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert image is not None
    scale = min(size[0] / frame.size[0], size[1] / frame.size[1])
    width, height = (max(round(length * scale), 1) for length in frame.size)
    left = (size[0] - width) // 2
    top = (size[1] - height) // 2
    canvas = np.zeros((size[1], size[0], 3), np.uint8)
    canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    return RenderedFrame(_encode_jpeg(canvas), size, frame.timestamp_s, frame.scene_json)


def get_next_frame_time(now_s: float) -> float:
    """Return the next tick of the frame clock. All cameras share it, so inference is batched."""
    return (now_s * FPS + 0.1) // 1 / FPS + 1 / FPS


def _render_live_frame(
    camera: CameraHandle, renderer: SceneRenderer, width: int | None
) -> RenderedFrame:
    now_s = time.time()
    if not camera.is_totals_only:
        return render_frame(renderer, now_s, width)
    size = _get_output_size(_PLACEHOLDER_SIZE, width)
    status = camera.status
    image = draw_label(np.zeros((size[1], size[0], 3), np.uint8), f"COUNTS ONLY - {status.upper()}")
    scene_json = json.dumps({"status": status, "objects": []})
    return RenderedFrame(_encode_jpeg(image), size, now_s, scene_json)


def _get_output_size(native_size: Size, width: int | None) -> Size:
    """Scale to `width` and round to even lengths, which H.264 encoders require.

    >>> _get_output_size((320, 240), 180)
    (180, 136)
    """
    scale = min((width or native_size[0]) / native_size[0], MAX_WIDTH / max(native_size))
    output_width, output_height = (max(2 * round(length * scale / 2), 2) for length in native_size)
    return output_width, output_height


def _encode_jpeg(image: Array) -> bytes:
    return cv2.imencode(".jpg", image, _JPEG_OPTIONS)[1].tobytes()

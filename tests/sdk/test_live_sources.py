"""Live sources against real HTTP, TLS and RTSP servers and real GStreamer, all on loopback."""

import contextlib
import functools
import http.server
import itertools
import json
import logging
import ssl
import subprocess
import threading
import time

import cv2
import numpy as np
import pytest

from semcam import InputError
from semcam.daemon.capture import Capture
from semcam.sources import Frame
from semcam.sources.live import CameraConfig, TlsConfig, describe_source, gstreamer, open_camera
from semcam.system.health import Health, redact_secrets
from support.processes import find_free_port, is_listening, require_program, wait_until
from support.streams import save_video


def create_image(index):
    return np.full((48, 64, 3), 20 + 4 * index, np.uint8)


def get_index(image):
    return round((image.mean() - 20) / 4)


def read_frames(source, count, **options):
    with contextlib.closing(open_camera(source, CameraConfig(**options)).connect()) as frames:
        return list(itertools.islice(frames, count))


class CameraHandler(http.server.SimpleHTTPRequestHandler):
    """Serves files, an MJPEG stream, and snapshots that change at every second request."""

    def do_GET(self):
        if self.path.startswith("/snapshot"):
            suffix = ".png" if "png" in self.path else ".jpg"
            image = create_image(next(self.server.requests) // 2)
            if "large" in self.path:
                image = cv2.resize(image, (1920, 1080))
            content = cv2.imencode(suffix, image)[1].tobytes()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(content))
            self.wfile.write(content)
        elif self.path == "/mjpeg":
            self.wfile.write(
                b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=b\r\n\r\n"
            )
            for index in range(6):
                content = cv2.imencode(".jpg", create_image(index))[1].tobytes()
                header = b"--b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                self.wfile.write(header % len(content) + content + b"\r\n")
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def start_http_server(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(certificate=None):
            handler = functools.partial(CameraHandler, directory=tmp_path)
            server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
            server.handle_error = lambda *_: None  # Clients disconnect when they have enough.
            server.requests = itertools.count()
            if certificate:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(certificate, certificate.with_suffix(".key"))
                server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
            return f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}"

        yield start


def create_certificate(path):
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=camera"
    paths = ["-keyout", path.with_suffix(".key"), "-out", path]
    subprocess.run(
        [require_program("openssl"), *options.split(), *paths], check=True, capture_output=True
    )
    return path


@pytest.fixture
def certificate(tmp_path):
    return create_certificate(tmp_path / "camera.pem")


@pytest.fixture
def video(tmp_path):
    frames = [Frame(create_image(index), index / 25) for index in range(50)]
    return save_video(tmp_path / "clip.mp4", frames)


@pytest.fixture
def playlist(video):
    options = "-g 25 -bf 0 -f hls -hls_time 1"
    path = video.with_suffix(".m3u8")
    subprocess.run(
        [require_program("ffmpeg"), "-v", "error", "-i", video, *options.split(), path], check=True
    )
    return path


def test_mjpeg_stream_generated_timestamps_are_not_used(start_http_server):
    frames = read_frames(f"{start_http_server()}/mjpeg", 6)
    assert [get_index(frame.get_image()) for frame in frames] == list(range(6))
    assert [frame.source_time_s for frame in frames] == [None] * 6


@pytest.mark.parametrize("path", ["snapshot.jpg", "snapshot.cgi?channel=1", "snapshot.png?large"])
def test_snapshot_url_each_image_is_read_once_and_logs_no_failure(start_http_server, caplog, path):
    camera = open_camera(f"{start_http_server()}/{path}")
    with contextlib.closing(Capture(camera, Health("camera"))) as capture:
        indices = [get_index(capture.read_frame(60).image) for _ in range(3)]
    assert indices == [0, 1, 2]
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_hls_stream_segment_burst_gives_every_frame_at_its_spacing(start_http_server, playlist):
    camera = open_camera(f"{start_http_server()}/{playlist.name}")
    with contextlib.closing(Capture(camera, Health("camera"))) as capture:
        frames = [capture.read_frame(60) for _ in range(45)]
    assert [get_index(frame.image) for frame in frames] == pytest.approx(list(range(45)), abs=1)
    assert np.diff([frame.timestamp_s for frame in frames]) == pytest.approx(0.04, rel=0.021)


@pytest.mark.parametrize(("path", "count"), [("mjpeg", 5), ("clip.m3u8", 30), ("snapshot.jpg", 2)])
def test_https_camera_private_certificate_connects_when_trusted(
    start_http_server, certificate, playlist, path, count
):
    url = f"{start_http_server(certificate)}/{path}"
    for tls in TlsConfig(certificate, hostname="camera"), TlsConfig(verify=False):
        assert len(read_frames(url, count, tls=tls)) == count


def test_https_camera_certificate_in_system_store_connects(
    start_http_server, certificate, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    url = f"{start_http_server(certificate)}/mjpeg"
    assert len(read_frames(url, 3, tls=TlsConfig(hostname="camera"))) == 3


@pytest.mark.parametrize("path", ["mjpeg", "clip.m3u8"])
def test_https_camera_untrusted_certificate_is_refused_by_name(
    start_http_server, certificate, path
):
    url = f"{start_http_server(certificate)}/{path}"
    other = create_certificate(certificate.with_name("other.pem"))
    for tls in TlsConfig(), TlsConfig(other, "camera"), TlsConfig(certificate, "other"):
        with pytest.raises(OSError, match="certificate is not trusted"):
            read_frames(url, 1, tls=tls)
    with pytest.raises(InputError, match="not a PEM certificate"):
        read_frames(url, 1, tls=TlsConfig(certificate.with_suffix(".key")))


def test_rtsps_camera_private_certificate_connects_only_when_trusted(
    process_group, certificate, video
):
    plain_port = find_free_port()
    tls_port = find_free_port()
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "paths": {"live": {}},
        "rtspTransports": ["tcp"],
        "rtspEncryption": "optional",
        "rtspAddress": f"127.0.0.1:{plain_port}",
        "rtspsAddress": f"127.0.0.1:{tls_port}",
        "rtspServerCert": str(certificate),
        "rtspServerKey": str(certificate.with_suffix(".key")),
    }
    config_path = video.with_name("mediamtx.yml")
    config_path.write_text(json.dumps(settings))
    server = process_group.start_process(require_program("mediamtx"), config_path)
    wait_until(lambda: is_listening(plain_port))
    options = f"-c:v libx264 -tune zerolatency -g 5 -f rtsp rtsp://127.0.0.1:{plain_port}/live"
    reading = ["-v", "error", "-re", "-stream_loop", -1, "-i", video]
    process_group.start_process(
        require_program("ffmpeg"), *reading, "-rtsp_transport", "tcp", *options.split()
    )
    wait_until(lambda: "is publishing" in server.log)
    url = f"rtsps://127.0.0.1:{tls_port}/live"
    frames = read_frames(url, 10, tls=TlsConfig(certificate, hostname="camera"))
    assert frames[-1].get_image().shape == (48, 64, 3)
    with pytest.raises(OSError, match="certificate is not trusted"):
        read_frames(url, 1)


@pytest.mark.parametrize("size", [(854, 480), (1366, 768), (642, 481), (1280, 720)])
def test_pipeline_any_size_gives_frames_in_their_color(size):
    require_program("gst-launch-1.0")
    source = "videotestsrc pattern=solid-color foreground-color=0xff28c83c"
    pipeline = f"{source} ! video/x-raw,width={size[0]},height={size[1]} ! progressreport"
    images = [frame.get_image() for frame in read_frames(pipeline, 3)]
    assert len(images) == 3
    assert images[-1].shape == pytest.approx((size[1], size[0], 3), abs=7)
    assert np.abs(images[-1].astype(int) - (60, 200, 40)).max() <= 4


def test_pipeline_element_printing_to_stdout_gives_all_frames(tmp_path, monkeypatch):
    require_program("gst-launch-1.0")
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))
    pipeline = (
        "videotestsrc num-buffers=5 ! tee name=t ! queue ! fdsink fd=1 async=false t. ! queue"
    )
    assert len(read_frames(pipeline, 9)) == 5
    assert (tmp_path / "gstreamer-registry.bin").exists()


def test_argus_pipeline_without_frames_under_systemd_ends_the_daemon(monkeypatch):
    require_program("gst-launch-1.0")
    pipeline = "nvarguscamerasrc ! nvvidconv"
    monkeypatch.delenv("INVOCATION_ID", raising=False)
    assert open_camera(pipeline).exit_timeout_s is None
    monkeypatch.setenv("INVOCATION_ID", "1")
    monkeypatch.setattr(gstreamer, "_ARGUS_EXIT_TIMEOUT_S", 0.01)
    with contextlib.closing(Capture(open_camera(pipeline), Health("camera"))) as capture:
        time.sleep(0.02)
        with pytest.raises(TimeoutError, match="no frame"):
            capture.has_ended()


@pytest.mark.parametrize(
    "source",
    [
        "rtsps://cam:7441/s3cr?enableSrtp",
        "rtsp://cam/user=admin_password=s3cr_channel=1",
        "https://cam/live.m3u8?sig=s3cr",
        "https://cam?x=s3cr",
        "http://me:pw@cam/a b/s3cr",
        "srt://cam:9000?streamid=s3cr",
        "rtspsrc location=rtsp://cam/s3cr ! decodebin",
        "srtsrc streamid=s3cr ! decodebin",
    ],
)
def test_describe_source_secret_anywhere_is_hidden(source):
    assert "s3cr" not in describe_source(source)


@pytest.mark.parametrize("source", ["192.168.1.9/s3cr", "cam:554/s3cr", "cam/a?x=s3cr"])
def test_open_camera_url_without_scheme_hides_its_secret(source):
    with pytest.raises(InputError, match="does not exist") as error:
        open_camera(source)
    assert "s3cr" not in str(error.value)


def test_redacted_url_inside_message_keeps_the_rest():
    assert redact_secrets("cannot read http://cam/s3cr now") == "cannot read http://cam/*** now"
    assert redact_secrets("serial:///dev/ttyUSB0") == "serial:///dev/ttyUSB0"

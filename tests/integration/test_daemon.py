"""The camera daemon with real cameras, links and a server, each of which fails in turn."""

import json
import os
import pty
import select
import signal
import socket
import threading

import pytest
from paho.mqtt import subscribe

from semcam import Sensor
from semcam.link.encryption import compute_fingerprint
from semcam_runtime import Receiver
from support.processes import find_free_port, is_listening, require_program, wait_until
from support.streams import compute_mean_difference, run_semcam, save_video

PASSWORD = "hunter2#secret"


@pytest.fixture
def video(process_group, street):
    return save_video(process_group.directory / "street.mp4", street[:250])


def add_camera(process_group, server):
    camera, key = server.add_camera("gate")
    (process_group.directory / "gate.key").write_text(key.hex())
    return camera, key


def wait_for_objects(server, camera):
    """Wait for a live scene with objects in it, from packets that are yet to come."""
    packet_count = server.get_state(camera)["packets"]
    wait_until(lambda: server.get_state(camera)["packets"] > packet_count + 3, "for packets")
    url = f"/api/cameras/{camera}/stream.mjpg?objects=true"

    def get_scene():
        with server.client.stream("GET", url) as response:
            line = next(line for line in response.iter_lines() if line.startswith("X-Scene"))
        return json.loads(line.partition(" ")[2])

    return wait_until(
        lambda: (x := get_scene())["status"] == "live" and x["objects"] and x, "for objects"
    )


def test_sensor_camera_broker_sensor_and_server_failures_recovers(process_group, video):
    port = find_free_port()
    broker = process_group.start_broker()
    users = [
        {
            "user": "admin",
            "pass": PASSWORD,
            "permissions": [{"action": action} for action in ("publish", "read")],
        }
    ]
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {"paths": {"live": {}}}
    settings |= {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": users,
    }
    (process_group.directory / "mediamtx.yml").write_text(json.dumps(settings))
    url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/live"
    mqtt = f"mqtt://127.0.0.1:{broker.port}"
    mediamtx = require_program("mediamtx")
    ffmpeg = require_program("ffmpeg")

    def publish_stream(size):
        input_options = "-v", "error", "-re", "-stream_loop", -1, "-i", video, "-s", size
        output_options = (
            "-c:v libx264 -preset ultrafast -tune zerolatency -g 12 -rtsp_transport tcp -f rtsp"
        )
        return process_group.start_process(
            ffmpeg, *input_options, *output_options.split(), url.replace("#", "%23")
        )

    server = process_group.start_server("--listen", mqtt)
    camera, key = add_camera(process_group, server)
    lines = [{"name": "road/+#", "points": [[0.5, 0.5], [0.5, 0.85]]}]
    server.client.put(f"/api/cameras/{camera}/rules", json={"lines": lines})
    (process_group.directory / "sensor.toml").write_text(
        f'source = "{url}"\nto = "{mqtt}"\nkey = "gate.key"\n'
    )
    sensor = process_group.start_semcam("sensor", "--config", "sensor.toml")
    wait_until(lambda: "refused" in sensor.log, "for the sensor to miss its camera")
    process_group.start_process(mediamtx, "mediamtx.yml")
    wait_until(lambda: is_listening(port))
    stream = publish_stream("320x240")
    wait_for_objects(server, camera)

    def read_topic(topic):
        return subscribe.simple(f"semcam/{topic}", hostname="127.0.0.1", port=broker.port).payload

    wait_until(lambda: json.loads(read_topic("gate/events")).get("name") == "road/+#")
    stream.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: server.get_state(camera)["status"] == "lost", "for a stall to show")
    stream.kill()
    publish_stream("400x300")
    wait_until(lambda: wait_for_objects(server, camera)["size"] == [400, 300])

    broker.kill()
    wait_until(lambda: not server.anonymous_client.get("/healthz").is_success)
    broker.start()
    wait_for_objects(server, camera)

    sensor.kill()
    wait_until(
        lambda: read_topic(f"{compute_fingerprint(key)}/availability") == b"offline",
        "for the last will",
    )
    sensor.start()
    wait_for_objects(server, camera)

    server.restart()
    wait_for_objects(server, camera)
    assert sensor.stop() == server.program.stop() == 0
    assert not any(part in sensor.log for part in PASSWORD.split("#"))
    assert "Traceback" not in sensor.log + server.program.log


def test_sensor_file_over_serial_line_answers_photo_request(process_group, video):
    sensor_controller, sensor_terminal = pty.openpty()
    server_controller, server_terminal = pty.openpty()
    peers = {sensor_controller: server_controller, server_controller: sensor_controller}

    def relay_bytes():
        while True:
            for descriptor in select.select(list(peers), [], [])[0]:
                os.write(peers[descriptor], os.read(descriptor, 4096))

    server = process_group.start_server("--listen", f"serial://{os.ttyname(server_terminal)}")
    threading.Thread(target=relay_bytes, daemon=True).start()
    camera, _ = add_camera(process_group, server)
    to = f"serial://{os.ttyname(sensor_terminal)}?baud=115200"
    process_group.start_semcam(
        "sensor", video, "--to", to, "--key", "gate.key", "--photos", "--loop"
    )
    wait_for_objects(server, camera)
    assert server.client.post(f"/api/cameras/{camera}/photo").status_code == 202
    assert (
        wait_until(
            lambda: (photo := server.get_resource(camera, "/photo.jpg")).is_success and photo
        ).content[:2]
        == b"\xff\xd8"
    )


def test_sensor_gstreamer_pipeline_with_totals_sends_counts(process_group):
    require_program("gst-launch-1.0")
    server = process_group.start_server()
    camera, _ = add_camera(process_group, server)
    pipeline = (
        "videotestsrc is-live=true ! video/x-raw, width=(int)320, height=(int)240 ! appsink drop=1"
    )
    (process_group.directory / "sensor.toml").write_text(
        "totals = 1\n[line]\ngate = [0.5, 0, 0.5, 1]\n"
    )
    sensor = process_group.start_semcam(
        "sensor", pipeline, "--to", server.udp_url, "--key", "gate.key", "--config", "sensor.toml"
    )
    wait_until(
        lambda: any(row["count"] == 0 for row in server.get_resource(camera, "/counts").json())
    )
    assert sensor.stop() == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("", "needs --key"),
        ("bitrat = 500", "bitrat, which is no option; is it bitrate?"),
        ('key = "sensor.toml"', "holds no key"),
        (f'to = "mqtt://me:{PASSWORD}@host:port"', "no valid host and port"),
        (f'key = "{"5e" * 32}"', "in place of its file's name"),
        ('to = "mqtts://127.0.0.1:9?ca=a.pem"\nkey = "good.key"', "{directory}/a.pem"),
        ("source = nothing", "is not TOML"),
        ("max_error = 2", "max_error must be a finite number at least 0.1 and at most 1, not 2"),
        (
            'key = "good.key"\ntotals = 5\nline = [[0, 0, 1, 1]]\ndetail = "rich"',
            "--detail applies",
        ),
    ],
)
def test_sensor_invalid_config_names_the_cause(tmp_path, settings, cause):
    to = "" if settings.startswith("to") else 'to = "udp://127.0.0.1:9"'
    (tmp_path / "sensor.toml").write_text(f"{to}\r\n{settings}\r\n", "utf-8-sig")
    (tmp_path / "good.key").write_text("5e" * 32)
    error = run_semcam(
        "sensor", "0", "--config", tmp_path / "sensor.toml", expected_exit_code=1
    ).stderr
    assert cause.format(directory=tmp_path) in error
    assert PASSWORD not in error


@pytest.fixture
def receiver_socket():
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(60)
        yield receiver


def get_sensor_arguments(directory, receiver_socket):
    (directory / "gate.key").write_text("5e" * 32)
    url = f"udp://127.0.0.1:{receiver_socket.getsockname()[1]}"
    return ["--to", url, "--key", directory / "gate.key", "--state", directory / "state"]


def receive_pending_packets(receiver_socket):
    packets = []
    while select.select([receiver_socket], [], [], 0)[0]:
        packets.append(receiver_socket.recv(2000))
    return packets


def test_sensor_file_with_state_saves_it_and_applies_all_privacy_zones(
    tmp_path, street, receiver_socket
):
    video = save_video(tmp_path / "street.mp4", street[:25])
    (tmp_path / "sensor.toml").write_text("privacy = [[0, 0, 0.3, 1]]\n")
    zones = ["--config", tmp_path / "sensor.toml", "--privacy", "0.7,0,1,1"]
    run_semcam("sensor", video, *get_sensor_arguments(tmp_path, receiver_socket), *zones)
    receiver = Receiver(key=b"\x5e" * 32)
    for packet in receive_pending_packets(receiver_socket):
        receiver.feed(packet)
    image = receiver.render().image
    assert compute_mean_difference(image[:, :70], 128) < 6
    assert compute_mean_difference(image[:, 250:], 128) < 6
    assert compute_mean_difference(image[:, 130:190], 128) > 15
    (state_path,) = (tmp_path / "state").iterdir()
    assert Sensor(key=b"\x5e" * 32, state=state_path.read_bytes()).restored


def test_sensor_killed_repeatedly_keeps_its_daily_limit(
    process_group, tmp_path, street, receiver_socket
):
    video = save_video(tmp_path / "street.mp4", street[:25])
    arguments = [video, *get_sensor_arguments(tmp_path, receiver_socket), "--daily-bytes", 4000]
    sensor = process_group.start_semcam("sensor", *arguments, "--loop")
    select.select([receiver_socket], [], [], 60)
    sensor.kill()
    first_bytes = sum(map(len, receive_pending_packets(receiver_socket)))
    for _ in range(2):
        run_semcam("sensor", *arguments)
    later_bytes = sum(map(len, receive_pending_packets(receiver_socket)))
    burst_bytes = 4000 / 8
    assert first_bytes > 0
    assert first_bytes + later_bytes <= burst_bytes


def test_sensor_two_config_files_are_refused(tmp_path):
    error = run_semcam(
        "sensor", "--config", tmp_path / "a", "--config", tmp_path / "b", expected_exit_code=1
    ).stderr
    assert "--config takes one file" in error


def test_sensor_restart_over_mqtt_with_a_small_quota_waits_before_connecting(process_group, street):
    video = save_video(process_group.directory / "street.mp4", street[:5])
    (process_group.directory / "gate.key").write_text("5e" * 32)
    url = f"mqtt://127.0.0.1:{process_group.start_broker().port}"
    arguments = ["sensor", video, "--to", url, "--daily-bytes", 20_000]
    arguments += [
        "--key",
        process_group.directory / "gate.key",
        "--state",
        process_group.directory / "state",
    ]
    assert "sending to" in run_semcam(*arguments).stderr
    sensor = process_group.start_semcam(*arguments)
    wait_until(lambda: "allows the next connection" in sensor.log, "for the quota warning")
    assert sensor.stop() == 0
    assert "sending to" not in sensor.log

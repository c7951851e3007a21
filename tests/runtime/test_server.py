"""The server as a process, with packets from sensors in the test."""

import base64
import contextlib
import csv
import random
import resource
import socket
import time
from datetime import datetime, timezone

import av
import cv2
import numpy as np
import pytest

from semcam import Line, Sensor, TotalsSensor, read_key
from semcam.link.encryption import PacketCipher
from semcam_runtime.server.api.sessions import SessionManager
from semcam_runtime.server.storage.database import ServerDatabase
from support.processes import ProcessGroup, require_program, wait_until
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    compute_mean_difference,
    create_box_frame,
    create_timestamps,
    encode_frames,
    run_semcam,
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ProcessGroup(tmp_path_factory.mktemp("server")) as processes:
        yield processes.start_server()


def make_background_packets(key, seconds=6):
    """Return a sensor that has sent its whole background, and those packets."""
    sensor = Sensor(key=key)
    return sensor, collect_packets(
        encode_frames(map(create_box_frame, create_timestamps(seconds, 5)), sensor)
    )


def decode_jpeg(response):
    return cv2.imdecode(np.frombuffer(response.content, np.uint8), cv2.IMREAD_COLOR)


def is_showing_street(server, camera, **query):
    image = decode_jpeg(server.get_resource(camera, "/snapshot.jpg", **query))
    return (
        image.shape == EMPTY_STREET.shape
        and compute_mean_difference(image[30:], EMPTY_STREET[30:]) < 6
    )


def test_auth_stream_token_opens_only_its_cameras_images(server):
    own, _ = server.add_camera("own")
    other, _ = server.add_camera("other")
    token = server.get_state(own)["stream_token"]
    paths = server.client.get("/openapi.json").json()["paths"]
    image_paths = {f"/api/cameras/{own}/{name}" for name in ("snapshot.jpg", "stream.mjpg")}
    requests = [(method, path) for path in paths for method in paths[path] if path != "/healthz"]
    requests += [("get", "/"), ("get", "/openapi.json"), ("get", "/viewer/index.html")]
    for method, path in requests:
        for camera, query in (own, {}), (other, {"token": token}), (own, {"token": token}):
            url = path.format(camera=camera)
            with server.anonymous_client.stream(method, url, params=query) as response:
                assert response.status_code == (200 if query and url in image_paths else 401), url
    assert not any(secret in server.program.log for secret in (token, server.token))


def test_auth_cookie_without_custom_header_allows_only_reads(server):
    own, _ = server.add_camera("cookie")
    cookies = server.anonymous_client.get("/", params={"token": server.token}).cookies
    assert server.anonymous_client.get("/").status_code == 200
    assert server.anonymous_client.delete(f"/api/cameras/{own}").status_code == 401
    server.anonymous_client.cookies.clear()
    assert len(cookies) == 1
    assert server.token not in server.program.log


def test_server_by_default_binds_loopback_and_has_private_files(server):
    assert f"http://127.0.0.1:{server.port}" in server.program.log
    assert not any(
        (server.data_directory / name).stat().st_mode & 0o77 for name in ("", "token", "semcam.db")
    )


def test_serve_locked_data_directory_is_refused(server):
    result = run_semcam("serve", "--data", server.data_directory, "--port", 0, expected_exit_code=1)
    assert "another server" in result.stderr


def test_camera_add_while_serving_streams_to_a_player(server, tmp_path):
    name = '=../<b>"Süd" #+/'
    run_semcam("camera", "add", name, "--data", server.data_directory, "-o", tmp_path / "key")
    token = wait_until(lambda: server.get_state("b-sud").get("stream_token"))
    server.send_packets(make_background_packets(read_key(tmp_path / "key"))[1])
    wait_until(lambda: is_showing_street(server, "b-sud"))
    with av.open(f"{server.url}/api/cameras/b-sud/stream.mjpg?token={token}") as player:
        assert next(player.decode(video=0)).width == 320
    wait_until(lambda: server.get_resource("b-sud", "/events").json())
    rows = csv.DictReader(
        server.get_resource("b-sud", "/events.csv").content.decode("utf-8-sig").splitlines()
    )
    assert next(rows)["camera"] == f"'{name}"
    assert wait_until(lambda: server.read_recorded_packets("b-sud"))


def test_server_forged_packets_change_no_camera_and_use_no_memory(server):
    camera, key = server.add_camera("junk")
    server.send_packets(packets := make_background_packets(key, 1)[1])
    wait_until(lambda: server.get_state(camera)["packets"] == len(packets))
    rng = random.Random(0)
    forged = server.get_metric("semcam_forged_total")
    memory = server.get_metric("process_resident_memory_bytes")
    for _ in range(100):
        server.send_packets(
            packets[0][: rng.randrange(20)] + rng.randbytes(rng.randrange(80)) for _ in range(1000)
        )
        time.sleep(0.02)
    assert server.get_metric("semcam_forged_total") > forged
    assert server.get_metric("process_resident_memory_bytes") < memory + 20e6
    state = server.get_state(camera)
    assert (state["packets"], state["unreadable"]) == (len(packets), 0)


def test_server_unreadable_packets_affect_no_other_camera(server):
    bad, bad_key = server.add_camera("bad")
    good, key = server.add_camera("good")
    cipher = PacketCipher(bad_key)
    rng = random.Random(1)
    server.send_packets(
        cipher.encrypt(rng.randbytes(1).replace(b"\0", b"1") + rng.randbytes(30))
        for _ in range(100)
    )
    server.send_packets(make_background_packets(key)[1])
    wait_until(lambda: is_showing_street(server, good))
    assert server.get_state(bad)["unreadable"] > 90


def test_stream_stalled_client_delays_no_other(server):
    camera, key = server.add_camera("slow")
    server.send_packets(make_background_packets(key)[1])
    path = f"/api/cameras/{camera}/stream.mjpg?width=1920&token={server.token}"
    with socket.create_connection(("127.0.0.1", server.port)) as stalled:
        stalled.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        with server.client.stream("GET", path) as response:
            chunks = response.iter_bytes()
            size = 0
            while size < 3e6:  # many times what the stalled one's buffers hold
                size += len(next(chunks))
    wait_until(lambda: server.get_metric("semcam_viewers") == 0)


@pytest.mark.parametrize(
    "make_request",
    [
        lambda x, name: {"content": x, "params": {"camera": name}},
        lambda x, name: {"data": {"imei": name, "data": x.hex()}},
        lambda x, name: {"json": {"imei": name, "data": x.hex()}},
        lambda x, name: {
            "json": {"deviceInfo": {"deviceName": name}, "data": base64.b64encode(x).decode()}
        },
        lambda x, name: {
            "json": {
                "end_device_ids": {"device_id": name},
                "uplink_message": {"frm_payload": base64.b64encode(x).decode()},
            }
        },
    ],
    ids=["bare", "rockblock", "rockblock-json", "chirpstack", "things-stack"],
)
def test_webhook_with_totals_is_counted(server, make_request, request):
    name = request.node.callspec.id
    unencrypted, _ = server.add_camera(name, sealed=False)
    encrypted, _ = server.add_camera(f"sealed {name}")
    headers = {
        "Authorization": f"Bearer {ServerDatabase(server.data_directory).get_gateway_token()}"
    }
    sensor = TotalsSensor([Line("gate", (0.5, 0, 0.5, 1))])
    encode_frames(
        (create_box_frame(t, (60 * t, 100, 60 * t + 40, 130)) for t in create_timestamps(4, 5)),
        sensor,
    )
    (packet,) = sensor.flush()
    for device, accepted in (name, True), (f"sealed {name}", False):
        response = server.anonymous_client.post(
            "/api/packets", headers=headers, **make_request(packet, device)
        )
        assert response.json() == {"accepted": accepted}
    assert server.anonymous_client.get("/api/cameras", headers=headers).status_code == 401
    wait_until(
        lambda: (
            sum(
                row["count"] or 0
                for row in server.get_resource(unencrypted, "/counts", start=0).json()
            )
            == 1
        )
    )
    assert (
        server.get_state(unencrypted)["counts_only"],
        server.get_state(encrypted)["packets"],
    ) == (
        True,
        0,
    )


def test_monitoring_blind_camera_is_reported_until_it_recovers(server):
    camera, key = server.add_camera("blind")
    sensor = TotalsSensor([Line("gate", (0.5, 0, 0.5, 1))], every=10, key=key)
    server.send_packets(sensor.tick(0) + sensor.tick(10))
    problem = wait_until(lambda: server.get_state(camera)["problem"])
    assert "frames" in problem
    health = server.client.get("/api/health").json()
    assert (health["ok"], health["cameras"][camera]) == (True, problem)
    assert server.get_metric(f'semcam_camera_problem{{camera="{camera}"}}') == 1
    server.send_packets(
        collect_packets(encode_frames(map(create_box_frame, create_timestamps(11, 1, 11)), sensor))
    )
    wait_until(lambda: server.get_state(camera)["problem"] is None)


@pytest.mark.parametrize(
    ("method", "path", "options", "status"),
    [
        ("PUT", "/rules", {"json": {"lines": [{"name": "a", "points": [[0, 0], [320, 9]]}]}}, 422),
        ("PUT", "/rules", {"json": {"line": []}}, 422),
        (
            "PUT",
            "/rules",
            {"json": {"zones": [{"name": "a", "points": [[0, 0], [1, 0], [1, 1]], "peple": True}]}},
            422,
        ),
        ("PUT", "/rules", {"content": b" " * 2_000_000}, 413),
        ("GET", "/counts", {"params": {"start": "yesterday"}}, 422),
        ("GET", "/counts.csv", {"params": {"start": 0, "every": 1}}, 422),
        ("GET", "/snapshot.jpg", {"params": {"width": 99999}}, 422),
        ("POST", "/photo", {}, 409),
        ("GET", "x", {}, 404),
    ],
)
def test_api_bad_request_is_refused_in_one_line(server, method, path, options, status, request):
    camera, _ = server.add_camera(request.node.callspec.id)
    response = server.client.request(method, f"/api/cameras/{camera}{path}", **options)
    assert (response.status_code, type(response.json()["detail"])) == (status, str)


def test_server_killed_keeps_recording_image_and_replay_protection(process_group):
    server = process_group.start_server()
    camera, key = server.add_camera("gate")
    sensor, packets = make_background_packets(key)
    server.send_packets(packets)
    wait_until(lambda: len(server.read_recorded_packets(camera)) >= len(packets))
    seen_at = time.time()
    server.restart()
    server.send_packets(packets)
    wait_until(lambda: server.get_state(camera)["replayed"] == len(packets))
    server.send_packets(
        collect_packets(encode_frames(map(create_box_frame, create_timestamps(14, 5, 6)), sensor))
    )
    wait_until(lambda: is_showing_street(server, camera))
    assert is_showing_street(server, camera, at=seen_at)
    assert server.program.stop() == 0
    run_semcam(
        "decode",
        next(server.data_directory.glob("recordings/gate/*")),
        "-o",
        process_group.directory / "out.mp4",
    )


def test_camera_state_after_sleep_packet_is_asleep(server):
    camera, key = server.add_camera("sleeping")
    sensor, packets = make_background_packets(key, 1)
    server.send_packets(packets + sensor.sleep(600))
    wait_until(lambda: server.get_state(camera)["status"] == "asleep")


def test_server_disk_filling_up_is_reported_and_loses_no_packet(process_group):
    server = process_group.start_server()
    camera, key = server.add_camera("gate")
    limit = server.program.process.pid, resource.RLIMIT_FSIZE
    resource.prlimit(*limit, (0, resource.RLIM_INFINITY))
    server.send_packets(packets := make_background_packets(key)[1])
    wait_until(
        lambda: (
            {"recording", "database"} <= server.client.get("/api/health").json()["problems"].keys()
        )
    )
    assert server.anonymous_client.get("/healthz").status_code == 503
    assert is_showing_street(server, camera)
    resource.prlimit(*limit, (resource.RLIM_INFINITY,) * 2)
    wait_until(lambda: server.anonymous_client.get("/healthz").is_success)
    assert {PacketCipher(key).decrypt(x)[0] for x in packets} <= {
        x for _, x in server.read_recorded_packets(camera)
    }


def test_server_started_on_full_disk_shows_live_image_and_recovers(process_group):
    with contextlib.closing(ServerDatabase(process_group.directory / "semcam-data")) as database:
        database.add_camera(config := database.create_camera_config("gate"))
    server = process_group.start_server(wrapper=[require_program("prlimit"), "--fsize=0:unlimited"])
    _, packets = make_background_packets(config.key)
    server.send_packets(packets)
    wait_until(lambda: is_showing_street(server, "gate"))
    assert server.anonymous_client.get("/healthz").status_code == 503
    assert server.get_resource("gate", "/counts").status_code == 503
    resource.prlimit(server.program.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    wait_until(lambda: server.anonymous_client.get("/healthz").is_success)
    assert server.get_resource("gate", "/counts").status_code == 200
    assert len(server.read_recorded_packets("gate")) >= len(packets)
    run_semcam("camera", "add", "yard", "--data", server.data_directory, "--unsealed")
    wait_until(lambda: server.get_resource("yard").is_success)


def test_session_cookie_hides_token_and_sign_out_revokes_it(server):
    camera, _ = server.add_camera("session")
    cookies = []
    for _ in range(2):
        response = server.anonymous_client.get("/", params={"token": server.token})
        cookies.append(response.headers["set-cookie"].partition(";")[0])
        server.anonymous_client.cookies.clear()
    name, _, value = cookies[0].partition("=")
    headers = {"Cookie": cookies[0], "X-Requested-With": "test"}

    def get_status_code(**headers):
        return server.anonymous_client.get("/api/cameras", headers=headers).status_code

    assert server.token not in value
    assert get_status_code(Authorization=f"Bearer {value}") == 401
    assert get_status_code(Cookie=f"{name}={server.token}") == 401
    with server.anonymous_client.stream(
        "GET", f"/api/cameras/{camera}/stream.mjpg", headers=headers
    ) as stream:
        assert stream.status_code == 200
        assert server.anonymous_client.delete("/api/session", headers=headers).status_code == 204
        stream.read()  # returns only because the stream ends
    assert [get_status_code(Cookie=cookie) for cookie in cookies] == [401, 200]
    restarted = SessionManager(server.token, server.data_directory / "revoked-sessions")
    assert [restarted.is_valid(cookie.partition("=")[2]) for cookie in cookies] == [False, True]


def test_camera_add_output_holding_a_key_is_refused(tmp_path):
    options = ["--data", tmp_path / "data", "-o", tmp_path / "a.key"]
    run_semcam("camera", "add", "a", *options)
    run_semcam("camera", "add", "c", "--data", tmp_path / "data", "-o", tmp_path / "c.key")
    key = read_key(tmp_path / "a.key")
    assert "key" in run_semcam("camera", "add", "b", *options, expected_exit_code=1).stderr
    run_semcam("camera", "set", "c", "--new-key", *options, expected_exit_code=1)
    assert read_key(tmp_path / "a.key") == key
    assert [config.id for config in ServerDatabase(tmp_path / "data").list_cameras()] == ["a", "c"]
    run_semcam("camera", "set", "a", "--new-key", *options)
    assert (
        read_key(tmp_path / "a.key")
        == ServerDatabase(tmp_path / "data").find_camera("a").key
        != key
    )


def test_camera_add_outside_running_servers_directory_is_refused(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(server.data_directory.parent))
    assert (
        str(server.data_directory) in run_semcam("camera", "add", "a", expected_exit_code=1).stderr
    )
    assert list(tmp_path.iterdir()) == []
    run_semcam("camera", "add", "a", "--data", "semcam-data")


def test_metrics_status_has_a_series_for_every_value(server):
    camera, _ = server.add_camera("series")
    values = [
        server.get_metric(f'semcam_status{{camera="{camera}",status="{status}"}}')
        for status in ("waiting", "live", "asleep", "lost", "blind")
    ]
    assert values == [1, 0, 0, 0, 0]


def test_stream_size_is_even_and_constant_across_first_packet(server):
    camera, key = server.add_camera("size")
    sizes = set()
    with av.open(f"{server.url}/api/cameras/{camera}/stream.mjpg?token={server.token}") as player:
        server.send_packets(make_background_packets(key)[1])
        for frame in player.decode(video=0):
            sizes.add((frame.width, frame.height))
            if frame.to_ndarray(format="gray").mean() > 30:  # no longer the black placeholder
                break
    assert sizes == {(640, 360)}
    assert decode_jpeg(server.get_resource(camera, "/snapshot.jpg", width=180)).shape[:2] == (
        136,
        180,
    )


def post_webhook(server, path="/api/packets", **options):
    with contextlib.closing(ServerDatabase(server.data_directory)) as database:
        return server.anonymous_client.post(
            path, auth=("any", database.get_gateway_token()), **options
        )


def make_things_stack_uplink(device, packet, **fields):
    uplink = {"frm_payload": base64.b64encode(packet).decode(), "f_port": 1, **fields}
    return {"end_device_ids": {"device_id": device}, "uplink_message": uplink}


@pytest.mark.parametrize("service", ["things-stack", "chirpstack", "rockblock"])
def test_webhook_delivered_late_is_recorded_at_gateway_time(server, service):
    camera, key = server.add_camera(f"late {service}")
    packet = make_background_packets(key, 0.2)[1][0]
    sent_at = datetime.fromtimestamp(int(time.time()) - 7200, timezone.utc)
    timestamp = sent_at.strftime("%Y-%m-%dT%H:%M:%S.000000000Z")
    form = {"imei": "1", "data": packet.hex(), "transmit_time": f"{sent_at:%y-%m-%d %H:%M:%S}"}
    options = {
        "things-stack": {"json": make_things_stack_uplink("x", packet, received_at=timestamp)},
        "chirpstack": {"json": {"data": base64.b64encode(packet).decode(), "time": timestamp}},
        "rockblock": {"data": form},
    }[service]
    assert post_webhook(server, "/api/packets/", **options).json() == {"accepted": True}
    assert server.read_recorded_packets(camera)[-1] == (
        sent_at.timestamp(),
        PacketCipher(key).decrypt(packet)[0],
    )


def test_webhook_foreign_payloads_are_not_recorded(server):
    unencrypted, _ = server.add_camera("plain", sealed=False)
    encrypted, key = server.add_camera("sealed neighbour")
    valid_packet = make_background_packets(None, 0.2)[1][0]
    for packet, port in (valid_packet, 202), (valid_packet, 0), (b"Hello World", 1):
        uplink = make_things_stack_uplink(unencrypted, packet, f_port=port)
        assert post_webhook(server, json=uplink).json() == {"accepted": False}
    encrypted_packet = make_background_packets(key, 0.2)[1][0]
    post_webhook(server, content=encrypted_packet, params={"camera": unencrypted})
    assert (server.get_state(unencrypted)["packets"], server.get_state(encrypted)["packets"]) == (
        0,
        1,
    )


def test_webhook_protobuf_body_is_refused(server):
    headers = {"Content-Type": "application/octet-stream"}
    response = post_webhook(server, content=b"\n\x01a", params={"event": "up"}, headers=headers)
    assert (response.status_code, "JSON" in response.json()["detail"]) == (422, True)


def test_auth_basic_password_outside_webhook_is_refused(server):
    assert (
        server.anonymous_client.get("/api/cameras", auth=("any", server.token)).status_code == 401
    )


def test_server_udp_burst_of_5000_packets_records_every_accepted_packet(server):
    camera, key = server.add_camera("burst")
    cipher = PacketCipher(key)
    packets = [cipher.encrypt(b"\x20" + index.to_bytes(4, "big")) for index in range(5000)]
    # The operating system may drop datagrams, so the burst is resent; duplicates are refused.
    wait_until(lambda: server.send_packets(packets) or server.get_state(camera)["packets"] == 5000)
    wait_until(lambda: len(server.read_recorded_packets(camera)) == 5000)

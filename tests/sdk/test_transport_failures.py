"""Transports against full queues, stale sessions, refusals and slow name lookups."""

import contextlib
import os
import pty
import select
import socket
import subprocess
import threading

from paho.mqtt import subscribe

from semcam.transports import mqtt, open_transport, udp
from semcam.transports.address import Address
from semcam.transports.cobs import FrameDecoder
from support.processes import require_program, wait_until


def open_url(process_group, url, camera="gate"):
    return process_group.enter_context(
        contextlib.closing(open_transport(Address.parse(url), camera))
    )


def test_serial_full_queue_reports_exactly_the_transmitted_packets(process_group):
    controller, terminal = pty.openpty()
    process_group.callback(os.close, controller)
    process_group.callback(os.close, terminal)
    transport = open_url(process_group, f"serial://{os.ttyname(terminal)}")
    packets = [b"%0200d" % index for index in range(1000)]
    sent = [packet for packet in packets if transport.send(packet)]
    content = b""
    while select.select([controller], [], [], 0.3)[0]:
        content += os.read(controller, 1 << 16)
    assert 0 < len(sent) < len(packets)
    assert FrameDecoder().feed(content) == sent


def test_udp_blocked_lookup_does_not_block_send_and_skips_unusable_address(
    process_group, monkeypatch
):
    server = process_group.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    server.bind(("127.0.0.1", 0))
    server.settimeout(60)
    resolved = threading.Event()

    def resolve_slowly(*_, **__):
        resolved.wait(60)
        # The kernel refuses to send to port 0, as it does to an unreachable network.
        addresses = [("127.0.0.1", 0), server.getsockname()]
        return [(socket.AF_INET, 0, 0, "", address) for address in addresses]

    monkeypatch.setattr(udp, "_FIRST_LOOKUP_TIMEOUT_S", 0)
    monkeypatch.setattr(socket, "getaddrinfo", resolve_slowly)
    sender = open_url(process_group, "udp://server.example")
    assert not sender.send(b"early")
    resolved.set()
    wait_until(lambda: sender.send(b"late"))
    assert server.recv(99) == b"late"


def test_mqtt_reconnect_replaces_stale_session_and_stays_online(process_group):
    port = process_group.start_broker().port
    stale = open_url(process_group, f"mqtt://127.0.0.1:{port}")
    wait_until(lambda: stale.send(b"up"))
    stale._client.loop_stop()  # As after a power cut, the broker still holds its session.
    current = open_url(process_group, f"mqtt://127.0.0.1:{port}")
    wait_until(lambda: current.send(b"up"))
    wait_until(lambda: stale._client.loop(0.05) != 0)  # The broker has closed the stale connection.

    def get_availability():
        return subscribe.simple("semcam/gate/availability", hostname="127.0.0.1", port=port).payload

    wait_until(lambda: get_availability() == b"online")
    assert not stale.send(b"up")


def test_mqtt_refused_subscription_is_a_problem(process_group, monkeypatch):
    monkeypatch.setattr(mqtt, "_CLOSE_TIMEOUT_S", 0)
    broker = process_group.enter_context(socket.create_server(("127.0.0.1", 0)))
    transport = open_url(process_group, f"mqtt://127.0.0.1:{broker.getsockname()[1]}")
    connection = process_group.enter_context(broker.accept()[0])
    connection.recv(999)
    connection.sendall(b"\x20\x02\x00\x00")  # CONNACK: accepted.
    packet_id = connection.recv(999)[2:4]
    connection.sendall(b"\x90\x03" + packet_id + b"\x80")  # SUBACK: failure.
    problem = wait_until(lambda: transport.health.problem)
    assert problem == "the broker refused the subscription to semcam/gate/down"


def test_mqtt_full_receive_queue_loses_no_packet(process_group, monkeypatch):
    monkeypatch.setattr(mqtt, "_MAX_QUEUED_MESSAGES", 4)
    url = f"mqtt://127.0.0.1:{process_group.start_broker().port}"
    server = open_url(process_group, url, camera=None)
    sensor = open_url(process_group, url)
    wait_until(lambda: sensor.send(b"probe") and server.receive())
    packets = [b"%d" % index for index in range(20)]
    assert all(sensor.send(packet) for packet in packets)
    received = []

    def receive_last_packet():
        received.extend(packet for packet, _ in server.receive() if packet != b"probe")
        return packets[-1] in received

    wait_until(receive_last_packet)
    assert received == packets


def test_mqtts_ca_without_key_usage_is_trusted(process_group, tmp_path):
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    (tmp_path / "extensions").write_text("subjectAltName=IP:127.0.0.1\n")
    for arguments in (
        f"req -x509 {new_key} -subj /CN=ca -keyout ca.key -out ca.crt",
        f"req {new_key} -subj /CN=broker -keyout key -out csr",
        "x509 -req -in csr -CA ca.crt -CAkey ca.key -CAcreateserial -extfile extensions -out crt",
    ):
        command = [require_program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    port = process_group.start_broker(f"certfile {tmp_path}/crt", f"keyfile {tmp_path}/key").port
    transport = open_url(process_group, f"mqtts://127.0.0.1:{port}?ca={tmp_path}/ca.crt")
    wait_until(lambda: transport.send(b"up") or transport.health.problem)
    assert transport.health.problem is None

"""The serial and MQTT transports, on a pseudo-terminal and a real broker."""

import os
import pty
import subprocess

from paho.mqtt import subscribe

from semcam.transports import open_transport
from semcam.transports.address import Address
from semcam.transports.cobs import FrameDecoder, encode_frame
from support.processes import require_program, wait_until


def test_serial_transport_missing_port_is_opened_when_it_appears(tmp_path):
    transport = open_transport(Address.parse(f"serial://{tmp_path}/modem?baud=115200"), "camera")
    assert not transport.send(b"early")
    controller, terminal = pty.openpty()
    (tmp_path / "modem").symlink_to(os.ttyname(terminal))
    wait_until(lambda: transport.send(b"a\0\r\n"))
    assert FrameDecoder().feed(os.read(controller, 99)) == [b"a\0\r\n"]
    os.write(controller, encode_frame(b"back"))
    assert wait_until(transport.receive)[0][0] == b"back"
    os.close(controller)
    assert not transport.send(b"unplugged")


def test_mqtts_transport_verifies_certificate_and_publishes_availability(process_group):
    cert = process_group.directory / "cert.pem"
    key = process_group.directory / "key.pem"
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    )
    command = [require_program("openssl"), *request.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    port = process_group.start_broker(f"certfile {cert}", f"keyfile {key}").port

    def open_mqtts(query, camera):
        transport = open_transport(Address.parse(f"mqtts://127.0.0.1:{port}/farm{query}"), camera)
        process_group.callback(transport.close)
        return transport

    def get_availability():
        options = {"hostname": "127.0.0.1", "port": port, "tls": {"ca_certs": str(cert)}}
        return subscribe.simple("farm/gate/availability", **options).payload

    without_ca = open_mqtts("", camera="x")
    sensor = open_mqtts(f"?ca={cert}", camera="gate")
    server = open_mqtts(f"?ca={cert}", camera=None)
    assert "certificate" in wait_until(lambda: without_ca.health.problem)
    packet, reply = wait_until(lambda: sensor.send(b"up") and server.receive())[0]
    assert reply(b"down")
    assert packet == b"up"
    assert wait_until(sensor.receive)[0][0] == b"down"
    assert get_availability() == b"online"
    sensor.close()
    assert get_availability() == b"offline"

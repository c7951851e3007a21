"""Runs a staged SDK on the synthetic scene: python smoke_test.py STAGE_DIRECTORY"""

import sys
from pathlib import Path

import semcam
from semcam.link.encryption import PacketCipher, generate_key
from semcam.sources.synthetic import Street
from semcam.wire.packet import parse_packet
from semcam.wire.records import Motion

assert Path(semcam.__file__).is_relative_to(sys.argv[1]), f"{semcam.__file__} is not staged"

key = generate_key()
sensor = semcam.Sensor(key=key, engine="cpu")
cipher = PacketCipher(key)
records = []
for frame in Street(seconds=4):
    for encrypted in sensor.push(frame.image, frame.timestamp_s):
        packet, _ = cipher.decrypt(encrypted)
        records.extend(parse_packet(packet).records)
assert any(isinstance(record, Motion) for record in records), "the sensor sent no Motion record"

assert len(semcam.SignEncoder(size=11).encode(Street().background)) == 11

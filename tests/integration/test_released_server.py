"""The server opens a data directory of release 0.1.0, and keeps that release's interface.

`server.json` holds what the released server answered for the directory `server`. `api.txt` and
`commands.txt` list its HTTP fields and command options; later releases may only add to them.
"""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from semcam.sources.synthetic import Street
from support.interface import list_api_fields, list_command_options
from support.processes import ProcessGroup, wait_until
from support.streams import compute_mean_difference

RELEASED = Path(__file__).parents[1] / "golden/released"
EXPECTED = json.loads((RELEASED / "server.json").read_bytes())
CAMERAS = EXPECTED["cameras"]
WINDOW = EXPECTED["window"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    shutil.copytree(RELEASED / "server", directory / "semcam-data")
    with ProcessGroup(directory) as processes:
        yield processes.start_server("--keep-days", 36500, "--keep-event-days", 36500)


def select_fields(actual_rows, expected_rows):
    """Drop the fields that later releases added."""
    names = {name for row in expected_rows for name in row}
    return [{name: row[name] for name in names} for row in actual_rows]


def test_server_released_directory_keeps_cameras_rules_and_history(server):
    assert server.token == (RELEASED / "server/token").read_text().strip()
    assert {item["id"] for item in server.client.get("/api/cameras").json()} == set(CAMERAS)
    for camera_id, expected in CAMERAS.items():
        state = server.get_state(camera_id)
        assert state["name"] == expected["name"]
        assert state["stream_token"] == expected["stream_token"]
        rules = server.get_resource(camera_id, "/rules").json()
        for rule_type, expected_rules in expected["rules"].items():
            assert select_fields(rules[rule_type], expected_rules) == expected_rules
        counts = server.get_resource(camera_id, "/counts", every=3600, **WINDOW).json()
        assert select_fields(counts, expected["counts"]) == expected["counts"]
        assert server.get_resource(camera_id, "/traffic", **WINDOW).json() == expected["traffic"]
        stop_s = EXPECTED["replay_time"] + 12
        events = server.get_resource(
            camera_id, "/events", start=WINDOW["start"], stop=stop_s
        ).json()
        assert select_fields(events, expected["events"]) == expected["events"]


def test_server_released_directory_replays_and_keeps_key_and_replay_window(server):
    response = server.get_resource("north-gate", "/snapshot.jpg", at=EXPECTED["replay_time"])
    image = cv2.imdecode(np.frombuffer(response.content, np.uint8), cv2.IMREAD_COLOR)
    assert compute_mean_difference(image[30:], Street().render_frame(8).image[30:]) < 9
    server.send_packets([bytes.fromhex(EXPECTED["used_packet"])])
    wait_until(lambda: server.get_state("north-gate")["replayed"] == 1)


def test_http_api_keeps_released_fields(server):
    actual = list_api_fields(server.client.get("/openapi.json").json())
    assert set((RELEASED / "api.txt").read_text().splitlines()) - set(actual) == set()


def test_commands_keep_released_options():
    expected = (RELEASED / "commands.txt").read_text().splitlines()
    assert set(expected) - set(list_command_options()) == set()

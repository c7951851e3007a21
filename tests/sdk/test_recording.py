import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam import InputError
from semcam.recording import Entry, Recording, RecordingWriter

entries = st.builds(
    Entry,
    st.integers(-(2 * 10**15), 2 * 10**15).map(lambda us: us / 1e6),
    st.none() | st.binary(max_size=50),
)
ENTRIES = [Entry(i / 10, bytes([i]) * 20 if i % 2 else None) for i in range(100)]
HEADER_BYTES = 8


def write_recording(path, items):
    with RecordingWriter(path) as writer:
        for time_s, packet in items:
            if packet is None:
                writer.add_frame(time_s)
            else:
                writer.add_packet(packet, time_s)
    return path


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("recordings")


@given(st.lists(entries), st.lists(entries))
def test_recording_two_writers_round_trips_all_entries(first, second):
    with tempfile.TemporaryDirectory() as directory:
        path = write_recording(Path(directory, "clip.semcam"), first)
        before = path.read_bytes()
        assert list(Recording(write_recording(path, second)).read_entries()) == first + second
        assert path.read_bytes().startswith(before)


def test_recording_truncated_anywhere_reads_a_prefix(tmp_path):
    complete = write_recording(tmp_path / "complete.semcam", ENTRIES).read_bytes()
    path = tmp_path / "truncated.semcam"
    counts = []
    for size in range(HEADER_BYTES, len(complete) + 1):
        path.write_bytes(complete[:size])
        actual = list(Recording(path).read_entries())
        assert actual == ENTRIES[: len(actual)]
        counts.append(len(actual))
    assert counts == sorted(counts)
    assert counts[-1] == len(ENTRIES)
    assert len(set(counts)) >= 10


def test_recording_unclosed_lacks_at_most_one_second(tmp_path):
    with RecordingWriter(tmp_path / "live.semcam") as writer:
        for index in range(100):
            writer.add_frame(index / 10)
            assert index + 1 - len(list(Recording(tmp_path / "live.semcam").read_entries())) <= 11


def test_recording_with_trailing_zeros_can_be_appended_to(tmp_path):
    path = write_recording(tmp_path / "clip.semcam", ENTRIES[:50])
    path.write_bytes(path.read_bytes()[:-9] + bytes(4096))
    recording = Recording(write_recording(path, ENTRIES[50:]))
    assert list(recording.read_entries()) == ENTRIES[:44] + ENTRIES[50:]
    assert recording.damaged_bytes > 4096


@given(st.integers(HEADER_BYTES), st.integers(1, 255))
def test_recording_damaged_byte_loses_only_one_chunk(directory, offset, xor_mask):
    path = directory / "damaged.semcam"
    path.unlink(missing_ok=True)
    data = bytearray(write_recording(path, ENTRIES).read_bytes())
    data[HEADER_BYTES + offset % (len(data) - HEADER_BYTES)] ^= xor_mask
    path.write_bytes(data)
    recording = Recording(path)
    actual = list(recording.read_entries())
    assert set(actual) < set(ENTRIES)
    assert len(actual) >= len(ENTRIES) - 11
    assert recording.damaged_bytes


@given(st.lists(st.binary() | st.just(b"\xc5\x3a")).map(b"".join))
def test_recording_random_body_yields_nothing(directory, random_bytes):
    path = directory / "random_bytes.semcam"
    path.write_bytes(b"\x89semcam\x01" + random_bytes)
    assert list(Recording(path).read_entries()) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"RIFF0000AVI ", "not a semcam recording"), (b"\x89semcam\x02", "format 2")],
)
def test_recording_foreign_file_is_refused_unchanged(tmp_path, content, message):
    path = tmp_path / "other"
    path.write_bytes(content)
    for opener in (Recording, RecordingWriter):
        with pytest.raises(InputError, match=message):
            opener(path)
    assert path.read_bytes() == content


def test_recording_truncated_header_can_be_appended_to(tmp_path):
    path = tmp_path / "truncated.semcam"
    path.write_bytes(b"\x89sem")
    with pytest.raises(InputError, match="truncated"):
        Recording(path)
    with RecordingWriter(path) as writer:
        writer.add_packet(b"packet", 5)
    assert list(Recording(path).read_entries()) == [(5, b"packet")]


def test_recording_with_frame_times_iterates_over_packets_only(tmp_path):
    recording = Recording(write_recording(tmp_path / "clip.semcam", ENTRIES))
    assert list(recording) == ENTRIES[1::2]
    assert sum(len(packet) for _, packet in recording) == 1000

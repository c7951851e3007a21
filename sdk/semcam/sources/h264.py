"""Detects H.264 frames that were lost whole, which FFmpeg conceals without reporting it.

Each slice header has a `frame_num` that counts reference frames (ITU-T H.264, 7.3.3 and 7.4.3).
Only the Annex B byte stream is read, which is what RTP and MPEG-TS deliver.
"""

import contextlib
import re
from typing import NamedTuple

_START_CODE_PATTERN = re.compile(b"\x00\x00\x01(?=.)", re.DOTALL)
_NON_IDR_SLICE = 1
_IDR_SLICE = 5
_SEQUENCE_PARAMETER_SET = 7
_PROFILES_WITH_CHROMA_FORMAT = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
_MAX_HEADER_BYTES = 1024


class _SequenceParameters(NamedTuple):
    frame_num_bits: int
    has_separate_planes: bool
    allows_gaps: bool


class FrameGapDetector:
    """Follows `frame_num` through the packets of one stream."""

    def __init__(self, extradata: bytes | None) -> None:
        self._parameters: _SequenceParameters | None = None
        self._reference_frame_num: int | None = None
        self.detect_gap(extradata or b"", is_keyframe=True)

    def detect_gap(self, packet: bytes, is_keyframe: bool) -> bool:
        """Return whether a reference frame is missing before `packet`."""
        if not packet.startswith((b"\x00\x00\x01", b"\x00\x00\x00\x01")):
            return False
        with contextlib.suppress(ValueError):  # The decoder reports a header that is truncated.
            for match in _START_CODE_PATTERN.finditer(packet):
                header = packet[match.end()]
                payload = packet[match.end() + 1 : match.end() + _MAX_HEADER_BYTES]
                unit_type = header & 0x1F
                if unit_type == _SEQUENCE_PARAMETER_SET:
                    self._parameters = _parse_sequence_parameters(_BitReader(payload))
                elif unit_type in (_NON_IDR_SLICE, _IDR_SLICE):
                    has_gap = self._check_slice(_BitReader(payload), bool(header & 0x60))
                    if is_keyframe and unit_type != _IDR_SLICE:
                        self._reference_frame_num = None  # A recovery point may reset the count.
                    return has_gap and not is_keyframe
        return False

    def _check_slice(self, reader: "_BitReader", is_reference: bool) -> bool:
        parameters = self._parameters
        if parameters is None or parameters.allows_gaps:
            return False
        reader.skip_golomb_codes(3)  # first_mb_in_slice, slice_type, pic_parameter_set_id
        if parameters.has_separate_planes:
            reader.read_bits(2)
        frame_num = reader.read_bits(parameters.frame_num_bits)
        previous = self._reference_frame_num
        if is_reference:
            self._reference_frame_num = frame_num
        return previous is not None and (frame_num - previous) % 2**parameters.frame_num_bits > 1


class _BitReader:
    """Reads the payload of a NAL unit, and raises `ValueError` past its end."""

    def __init__(self, payload: bytes) -> None:
        unescaped = payload.replace(b"\x00\x00\x03", b"\x00\x00")
        self._value = int.from_bytes(unescaped, "big")
        self._remaining_bits = 8 * len(unescaped)

    def read_bits(self, count: int) -> int:
        if count > self._remaining_bits:
            raise ValueError("the NAL unit is truncated")
        self._remaining_bits -= count
        return (self._value >> self._remaining_bits) & ((1 << count) - 1)

    def read_golomb_code(self) -> int:
        zero_count = 0
        while not self.read_bits(1):
            zero_count += 1
        return (1 << zero_count) - 1 + self.read_bits(zero_count)

    def skip_golomb_codes(self, count: int) -> None:
        for _ in range(count):
            self.read_golomb_code()


def _parse_sequence_parameters(reader: _BitReader) -> _SequenceParameters:
    """Read a sequence parameter set as far as its flag for gaps (7.3.2.1.1)."""
    profile = reader.read_bits(8)
    reader.read_bits(16)  # The constraint flags and the level.
    reader.skip_golomb_codes(1)  # seq_parameter_set_id
    has_separate_planes = False
    if profile in _PROFILES_WITH_CHROMA_FORMAT:
        is_444 = reader.read_golomb_code() == 3
        has_separate_planes = is_444 and bool(reader.read_bits(1))
        reader.skip_golomb_codes(2)  # The bit depths.
        reader.read_bits(1)  # qpprime_y_zero_transform_bypass_flag
        if reader.read_bits(1):
            for index in range(12 if is_444 else 8):
                if reader.read_bits(1):
                    _skip_scaling_list(reader, size=16 if index < 6 else 64)
    frame_num_bits = reader.read_golomb_code() + 4
    order_count_type = reader.read_golomb_code()
    if order_count_type == 0:
        reader.skip_golomb_codes(1)
    elif order_count_type == 1:
        reader.read_bits(1)
        reader.skip_golomb_codes(2)
        reader.skip_golomb_codes(reader.read_golomb_code())
    reader.skip_golomb_codes(1)  # max_num_ref_frames
    return _SequenceParameters(frame_num_bits, has_separate_planes, bool(reader.read_bits(1)))


def _skip_scaling_list(reader: _BitReader, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = reader.read_golomb_code()
        delta = (code + 1) // 2 if code % 2 else -(code // 2)
        scale = (scale + delta) % 256
        if scale == 0:
            return

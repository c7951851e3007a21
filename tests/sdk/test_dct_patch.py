import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from semcam.wire.background_layers import get_layers
from semcam.wire.dct_patch import STEPS, Patch, to_pixels, to_spectrum
from semcam.wire.packet import parse_packet
from semcam.wire.records import Block, Header
from support.strategies import build_packet
from support.streams import EMPTY_STREET, compute_mean_difference


@given(
    st.binary(min_size=12, max_size=12), st.sampled_from([1, 2, 8]), st.integers(0, len(STEPS) - 1)
)
def test_patch_extreme_checkerboard_round_trips_through_a_packet(colors, tile_px, quantizer_index):
    saturated = np.frombuffer(colors, np.uint8).reshape(2, 2, 3) // 255 * 255
    quadrants = saturated | np.uint8(colors[0] & 64)
    tile = quadrants.repeat(tile_px, 0).repeat(tile_px, 1)
    pixels = np.tile(tile, (8 // tile_px, 8 // tile_px, 1))
    block = Block(index=0, patch=Patch.from_spectrum(to_spectrum(pixels), quantizer_index))
    header = Header(epoch_low=0, sequence=0, timestamp_low=0, heartbeat_s=1)
    data, _ = build_packet(header, [block])
    assert parse_packet(data).records == (block,)
    if quantizer_index == 0:
        assert compute_mean_difference(to_pixels([block.patch])[0], pixels) < 3


def test_patch_higher_quantizer_index_has_higher_error():
    _, enhancement_layer = get_layers((320, 240))
    blocks = enhancement_layer.split(EMPTY_STREET)
    spectra = to_spectrum(blocks)
    errors = []
    for quantizer_index in (0, 4, 8, 15):
        patches = [Patch.from_spectrum(spectrum, quantizer_index) for spectrum in spectra]
        errors.append(compute_mean_difference(to_pixels(patches), blocks))
    assert errors == sorted(errors)
    assert errors[0] < 2


def test_patch_final_unit_level_is_dropped_only_after_twelve_zeros():
    spectrum = np.zeros((3, 256), np.float32)
    spectrum[0, 12] = STEPS[0]
    spectrum[1, 13] = STEPS[0]
    spectrum[2, 13] = 2 * STEPS[0]
    patch = Patch.from_spectrum(spectrum, quantizer_index=0)
    assert patch.ac_levels == ((0,) * 11 + (1,), (), (0,) * 12 + (2,))

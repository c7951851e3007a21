"""The bitstream syntax of shape masks and DCT patches.

Each cell and each level is coded with a table that its already coded neighbors select.
"""

import functools
from collections.abc import Iterator, Sequence

from semcam.errors import PacketError
from semcam.wire.dct_patch import SCAN, Patch
from semcam.wire.range_coder import FrequencyTable, RangeDecoder, RangeEncoder
from semcam.wire.shape import BITMAP_SIZES, Shape
from semcam.wire.tables import TABLES

_MAX_DC_LEVEL = 511
_BAND_STARTS = (3, 6, 11)
_ACTIVITY_CLASSES = (0, 1, 2, 2, 3, 3, 3, 4)  # Indexed by the neighbors' weighted magnitude.
_ACTIVITY_CLASS_COUNT = 5
_LEVEL_CONTEXTS_PER_PLANE = (len(_BAND_STARTS) + 1) * _ACTIVITY_CLASS_COUNT
_SCAN_INDEX_BY_POSITION = {position: index for index, position in enumerate(SCAN)}
# For each AC coefficient: the scan indices of its four neighbors, and the first context of its
# frequency band. A neighbor outside the patch gets index 0, whose magnitude counts as zero.
_AC_NEIGHBORHOODS = [
    (
        _SCAN_INDEX_BY_POSITION.get((row - 1, column), 0),
        _SCAN_INDEX_BY_POSITION.get((row, column - 1), 0),
        _SCAN_INDEX_BY_POSITION.get((row - 2, column), 0),
        _SCAN_INDEX_BY_POSITION.get((row, column - 2), 0),
        sum(row + column >= start for start in _BAND_STARTS) * _ACTIVITY_CLASS_COUNT,
    )
    for row, column in SCAN[1:]
]


def write_shape(encoder: RangeEncoder, shape: Shape) -> None:
    encoder.write_symbol(TABLES["side"][0], BITMAP_SIZES.index(shape.side))
    encoder.write_symbols(_iterate_cell_tables(shape.side, shape.cells), shape.cells)


def read_shape(decoder: RangeDecoder) -> Shape:
    read_symbol = decoder.read_symbol
    side = BITMAP_SIZES[read_symbol(TABLES["side"][0])]
    cells: list[int] = []
    for table in _iterate_cell_tables(side, cells):
        cells.append(read_symbol(table))
    return Shape(side=side, cells=bytes(cells))


def _iterate_cell_tables(side: int, cells: Sequence[int]) -> Iterator[FrequencyTable]:
    """Yield each cell's table. Only earlier cells are read, so a decoder can append to `cells`."""
    tables = TABLES["cell"]
    cell_index = 0
    previous_row_bits = 0  # One bit per cell, with the first cell highest.
    for row in _get_cell_layout(side):
        row_bits = 0
        for quadrant_bits, shift in row:
            # The context has four cells of the previous row and the last two of this row.
            yield tables[quadrant_bits | (previous_row_bits >> shift & 0b111100) | row_bits & 0b11]
            row_bits = row_bits << 1 | cells[cell_index]
            cell_index += 1
        previous_row_bits = row_bits << 4


@functools.cache
def _get_cell_layout(side: int) -> list[list[tuple[int, int]]]:
    """Return each cell's quadrant context bits, and the shift that aligns the previous row."""
    return [
        [((2 * y >= side) << 7 | (2 * x >= side) << 6, side - 1 - x) for x in range(side)]
        for y in range(side)
    ]


def write_patch(
    encoder: RangeEncoder, patch: Patch, patch_context: int, predicted_dc_levels: Sequence[int]
) -> None:
    """Write the levels of `patch`. `patch_context` is 0 for an appearance and 1 for a block."""
    for plane, ac_levels in enumerate(patch.ac_levels):
        context = _get_plane_context(patch_context, plane)
        dc_residual = patch.dc_levels[plane] - predicted_dc_levels[plane]
        encoder.write_signed(TABLES["mean"][context], dc_residual)
        encoder.write_unsigned(TABLES["count"][context], len(ac_levels))
        encoder.write_signed_run(_iterate_ac_tables(context, len(ac_levels), ac_levels), ac_levels)


def read_patch(
    decoder: RangeDecoder,
    quantizer_index: int,
    patch_context: int,
    predicted_dc_levels: Sequence[int],
) -> Patch:
    """Read the levels that `write_patch` wrote, or raise `PacketError`."""
    dc_levels = []
    ac_planes = []
    for plane, predicted_dc_level in enumerate(predicted_dc_levels):
        context = _get_plane_context(patch_context, plane)
        dc_level = predicted_dc_level + decoder.read_signed(TABLES["mean"][context])
        if abs(dc_level) > _MAX_DC_LEVEL:
            raise PacketError(f"a DC level must be within {_MAX_DC_LEVEL} of zero, got {dc_level}")
        level_count = decoder.read_unsigned(TABLES["count"][context])
        ac_levels: list[int] = []
        for table in _iterate_ac_tables(context, level_count, ac_levels):
            ac_levels.append(decoder.read_signed(table))
        dc_levels.append(dc_level)
        ac_planes.append(tuple(ac_levels))
    return Patch(
        quantizer_index=quantizer_index, dc_levels=tuple(dc_levels), ac_levels=tuple(ac_planes)
    )


def _get_plane_context(patch_context: int, plane: int) -> int:
    """Luma has one context, and the two chroma planes share the next."""
    return 2 * patch_context + min(plane, 1)


def _iterate_ac_tables(
    plane_context: int, level_count: int, levels: Sequence[int]
) -> Iterator[FrequencyTable]:
    """Yield each level's table. Only earlier levels are read, so a decoder can append to them."""
    if not level_count:
        return
    tables = TABLES["level"]
    first_context = plane_context * _LEVEL_CONTEXTS_PER_PLANE
    magnitudes = [0]
    neighborhoods = _AC_NEIGHBORHOODS[: level_count - 1]
    for index, (above, left, two_above, two_left, band_context) in enumerate(neighborhoods):
        activity = (
            2 * (magnitudes[above] + magnitudes[left])
            + magnitudes[two_above]
            + magnitudes[two_left]
        )
        activity_class = _ACTIVITY_CLASSES[activity if activity < 7 else 7]
        yield tables[first_context + band_context + activity_class]
        magnitudes.append(abs(levels[index]))
    yield TABLES["last_level"][plane_context]

"""Admits each packet number of each camera once, in any order and across restarts.

The table `runs` holds the first and last number of each boot, and `missing_numbers` holds bitmaps
of the numbers in between that have not arrived. Rows are looked up on demand, so memory and
start-up time do not grow with the number of boots.
"""

import sqlite3
from collections import defaultdict

from semcam.link.replay_filter import ReplayError

_BLOCK_BITS = 1024
_MAX_GAP = 1 << 20  # a number further ahead of a run starts a new one


class StoredReplayFilter:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._unsaved_runs: dict[str, dict[int, int]] = defaultdict(dict)
        self._unsaved_blocks: dict[str, dict[int, int]] = defaultdict(dict)

    @property
    def has_unsaved_changes(self) -> bool:
        return any(self._unsaved_runs.values()) or any(self._unsaved_blocks.values())

    def admit_number(self, camera_id: str, number: int) -> int:
        """Return the highest number received of the same boot, or raise `ReplayError`."""
        run = self._find_run(camera_id, number)
        if run is None or number - run[1] > _MAX_GAP:
            self._unsaved_runs[camera_id][number] = number
            return number
        first, last = run
        if number > last:
            self._mark_missing(camera_id, last + 1, number)
            self._unsaved_runs[camera_id][first] = number
            return number
        block, bit = divmod(number, _BLOCK_BITS)
        bitmap = self._get_bitmap(camera_id, block)
        if not bitmap >> bit & 1:
            raise ReplayError("the packet was replayed")
        self._unsaved_blocks[camera_id][block] = bitmap ^ 1 << bit
        return last

    def discard_camera(self, camera_id: str) -> None:
        self._unsaved_runs.pop(camera_id, None)
        self._unsaved_blocks.pop(camera_id, None)

    def save(self, now_s: float) -> None:
        """Commit the changes. If this raises `sqlite3.Error`, they stay in memory."""
        with self._connection as connection:
            for camera_id, runs in self._unsaved_runs.items():
                rows = [(camera_id, first, last) for first, last in runs.items()]
                connection.executemany("REPLACE INTO runs VALUES (?, ?, ?)", rows)
            for camera_id, blocks in self._unsaved_blocks.items():
                for block, bitmap in blocks.items():
                    self._write_bitmap(camera_id, block, bitmap, now_s)
        self._unsaved_runs.clear()
        self._unsaved_blocks.clear()

    def _find_run(self, camera_id: str, number: int) -> tuple[int, int] | None:
        """Return the first and last number of the latest run that starts at or before `number`."""
        query = """SELECT first, last FROM runs WHERE camera = ? AND first <= ?
            ORDER BY first DESC LIMIT 1"""
        runs: list[tuple[int, int]] = self._connection.execute(
            query, (camera_id, number)
        ).fetchall()
        runs += [run for run in self._unsaved_runs[camera_id].items() if run[0] <= number]
        return max(runs, default=None)

    def _mark_missing(self, camera_id: str, start: int, stop: int) -> None:
        while start < stop:
            block, bit = divmod(start, _BLOCK_BITS)
            count = min(stop - start, _BLOCK_BITS - bit)
            mask = ((1 << count) - 1) << bit
            self._unsaved_blocks[camera_id][block] = self._get_bitmap(camera_id, block) | mask
            start += count

    def _get_bitmap(self, camera_id: str, block: int) -> int:
        if block in self._unsaved_blocks[camera_id]:
            return self._unsaved_blocks[camera_id][block]
        query = "SELECT bitmap FROM missing_numbers WHERE camera = ? AND block = ?"
        row = self._connection.execute(query, (camera_id, block)).fetchone()
        return int.from_bytes(row[0], "little") if row else 0

    def _write_bitmap(self, camera_id: str, block: int, bitmap: int, now_s: float) -> None:
        if bitmap:
            row = (camera_id, block, bitmap.to_bytes(_BLOCK_BITS // 8, "little"), now_s)
            self._connection.execute("REPLACE INTO missing_numbers VALUES (?, ?, ?, ?)", row)
        else:
            statement = "DELETE FROM missing_numbers WHERE camera = ? AND block = ?"
            self._connection.execute(statement, (camera_id, block))

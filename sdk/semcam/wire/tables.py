"""The range coder's frequency tables. Changing one makes a new version of the format."""

import json
from pathlib import Path

from semcam.wire.range_coder import FrequencyTable

PATH = Path(__file__).with_name("tables.json")
TABLES: dict[str, list[FrequencyTable]] = {
    name: [FrequencyTable(row) for row in rows]
    for name, rows in json.loads(PATH.read_bytes()).items()
}
"""The tables by field name, and then by context index. The names are part of the format."""

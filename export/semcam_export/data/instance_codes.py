"""Instance codes: one 16-bit label per pixel, holding an object's class and its number."""

import numpy as np

from semcam.types import Array
from semcam.wire.records import KINDS

UNCLASSIFIED_CODE = 1
"""Foreground whose class and extent are unknown."""
IGNORE_CODE = 2
"""A pixel that is excluded from losses and scores."""
CLASS_CODE_STEP = 1000
"""An object's code is this times (1 + its index in `CLASS_KINDS`), plus its number."""
MAX_OBJECT_COUNT = 500
"""A labelled frame numbers its objects below this. Pasted objects take the numbers above."""
CLASS_KINDS = {kind: kind for kind in KINDS} | {
    "bicycle": "vehicle",
    "motorcycle": "vehicle",
    "car": "vehicle",
    "truck": "vehicle",
    "bus": "vehicle",
    "animal": "other",
}
"""The kind of each class name. The order is stored in label files."""
CODE_LIMIT = CLASS_CODE_STEP * (len(CLASS_KINDS) + 1)

_CLASS_NAMES = list(CLASS_KINDS)


def create_instance_code(class_name: str, number: int) -> int:
    """Return the code of an object.

    >>> create_instance_code("vehicle", 7)
    3007
    """
    return CLASS_CODE_STEP * (1 + _CLASS_NAMES.index(class_name)) + number


def get_class_name(instance_code: int) -> str | None:
    """Return the class that an instance code contains, if any."""
    if instance_code < CLASS_CODE_STEP:
        return None
    return _CLASS_NAMES[instance_code // CLASS_CODE_STEP - 1]


def get_kind_index(instance_code: int) -> int | None:
    """Return the index into `KINDS` of an instance code's class, if it has one."""
    class_name = get_class_name(instance_code)
    return None if class_name is None else KINDS.index(CLASS_KINDS[class_name])


def get_object_mask(instance_codes: Array) -> Array:
    """Return a boolean mask of the pixels that belong to any object."""
    return np.asarray((instance_codes > 0) & (instance_codes != IGNORE_CODE))


def select_instances(instance_codes: Array, selected_codes: frozenset[int] | set[int]) -> Array:
    """Return a boolean mask of the pixels whose code is in `selected_codes`."""
    is_selected = np.zeros(CODE_LIMIT, bool)
    is_selected[list(selected_codes)] = True
    return np.asarray(is_selected.take(instance_codes))

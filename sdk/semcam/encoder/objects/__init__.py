"""Per-object coding: motion, shape and appearance."""

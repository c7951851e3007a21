"""The evaluations that `semcam eval` runs."""

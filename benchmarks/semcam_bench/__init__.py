"""Benchmarks of bit rate, quality and speed: `semcam bench` and `semcam eval`."""

"""Segmentation of a frame into object regions."""

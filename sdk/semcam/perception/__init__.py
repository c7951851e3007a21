"""Converts frames to tracked objects and a background image."""

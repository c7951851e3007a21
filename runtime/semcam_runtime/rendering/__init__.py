"""Rendering: generates a sprite for each object and composites it over the background."""

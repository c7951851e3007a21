"""Counts objects across lines and in zones. It takes objects, so it runs at either end."""

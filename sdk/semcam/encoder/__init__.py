"""Encodes tracked objects and a background estimate as packets."""

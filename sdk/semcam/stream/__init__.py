"""Decoder state: from packets to the objects and background at any time. Both ends run it."""

"""Rendering of recordings and simulated links to video."""

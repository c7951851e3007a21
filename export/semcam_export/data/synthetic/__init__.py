"""Procedurally generated training data."""

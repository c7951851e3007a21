"""Packet ingest and per-camera state."""

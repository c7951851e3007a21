"""Counting of received streams, with storage and CSV export of the results."""

"""Evaluations of the digital and analog sign links."""

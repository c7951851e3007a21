"""Reinforcement learning of the transmit policy."""

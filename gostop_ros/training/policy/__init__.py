"""Reinforcement learning of the go/stop policy."""

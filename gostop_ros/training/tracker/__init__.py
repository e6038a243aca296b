"""Supervised training of the compact tracker network."""

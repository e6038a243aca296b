"""Scoring tracks against the truth."""

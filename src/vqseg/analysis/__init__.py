"""Overlap scores and measurements."""

"""Simulated scans with known labels."""

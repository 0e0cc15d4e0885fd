"""Simulated scans for the networks of the preset ``brain``."""

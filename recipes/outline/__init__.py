"""Simulated examples for the outline network, and its training."""

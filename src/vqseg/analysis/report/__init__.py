"""Overlays and HTML pages."""

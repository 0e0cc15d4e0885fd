"""Metrics, measurements, quality checks and reports."""

"""Ultrasound without labels: regions of one echo level."""

"""Fit a model to a table of labelled scans."""

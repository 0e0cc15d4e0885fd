"""Spatial regularisation of class scores."""

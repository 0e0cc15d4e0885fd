"""Cortical regions, cortical thickness and maps in MNI space. All are computed only on request."""

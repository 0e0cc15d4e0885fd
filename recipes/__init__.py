"""Remake the networks and figures that ship with vqseg. This package is not installed."""

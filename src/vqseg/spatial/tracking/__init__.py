"""Deformable tracking: a model of smooth motion, two measurements of it, and their filter."""

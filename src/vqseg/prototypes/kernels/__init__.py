"""Fast loops on plain arrays. The only package that imports Numba."""

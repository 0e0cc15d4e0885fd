"""The two sources: the L2 LVQ with its theory, annealed quantization and the GRBF classifier."""

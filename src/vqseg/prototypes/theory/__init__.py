"""The convergence theory of the L2 LVQ. ``vqseg.theory`` holds its public names."""

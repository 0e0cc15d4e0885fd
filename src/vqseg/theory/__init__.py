"""The convergence analysis of the L2 learning vector quantizer."""

"""Training of the learned features: the only package that imports PyTorch."""

"""Make the network that follows outlines through cine loops."""

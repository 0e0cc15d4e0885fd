"""How the network that outlines in volumes is made."""

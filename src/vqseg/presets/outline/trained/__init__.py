"""Models that are trained on a user's own labels, and need no prompt."""

"""Objects followed through loops, from their key frames."""

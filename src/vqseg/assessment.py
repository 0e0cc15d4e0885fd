"""Score and measure labels given as files, arrays or objects."""

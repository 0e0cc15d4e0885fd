"""The two sources' experiments, run again."""

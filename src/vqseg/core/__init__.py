"""The types and plumbing that every package shares."""

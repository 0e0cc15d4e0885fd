"""The cases of a study, from a table, a folder or a BIDS data set."""

"""The vqseg command: one file for each subcommand."""

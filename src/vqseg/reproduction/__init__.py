"""The two sources' results, measured afresh on phantoms and written to one page."""

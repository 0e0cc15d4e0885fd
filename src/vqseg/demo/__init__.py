"""The demo: a raw head, a click and a study, on phantoms, drawn on one page."""

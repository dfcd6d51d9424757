"""Keeping long backlogs in the archive: which messages go there, when they return, and what is left behind."""

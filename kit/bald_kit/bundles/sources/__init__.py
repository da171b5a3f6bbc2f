"""Readers of source organisms: one for each layout."""

"""Reads parts of a ZIP archive that lies on a server or on disk."""

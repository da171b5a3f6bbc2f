"""Builds runtime releases: inputs, inference, labels, and their later growth."""

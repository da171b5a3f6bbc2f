"""Builds a release of behaviour bundles: registry, split, fetch, rows, bundles, qa, handoff."""

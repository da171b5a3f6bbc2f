"""Behaviour bundles: their formats, their rules and the checks of a release."""

"""Activation gradients of chat examples: extraction, the store, the reader folder and the probe."""

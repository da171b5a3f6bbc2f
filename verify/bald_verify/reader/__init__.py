"""A reader folder: bundle vectors, and the samples that point at them."""

"""Build and prove datasets for auditing backdoored language models."""

"""Turns each image into a description: by the OpenAI API, by a local model, or from saved captions."""

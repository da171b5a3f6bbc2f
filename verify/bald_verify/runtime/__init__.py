"""Runtime releases: prompts, each checkpoint's responses, and activation labels."""

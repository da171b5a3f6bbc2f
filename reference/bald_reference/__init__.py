"""The nominal reference: frames sampled from an archive, captioned, and made into prompts."""

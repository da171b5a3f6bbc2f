"""What this machine can generate with, and how it differs from the lock and from a release."""

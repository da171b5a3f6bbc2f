"""What several test files share: builders, servers and tiny models."""

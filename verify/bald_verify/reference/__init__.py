"""The nominal reference: its rules, its files and its checks."""

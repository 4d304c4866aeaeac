"""Reads and validates conf/ without importing torch."""

"""Decoding photos, and drawing on them."""

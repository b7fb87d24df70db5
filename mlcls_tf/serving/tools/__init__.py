"""Predictions in the formats of labelling tools and photo managers."""

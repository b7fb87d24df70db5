"""Encoders, a head and a decision as one model, and the folder that stores it."""

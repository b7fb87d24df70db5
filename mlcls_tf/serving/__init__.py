"""A trained model in use, and the formats that it ships in."""

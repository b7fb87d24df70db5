"""From pixels to features: the trunks, and the cache of what they compute."""

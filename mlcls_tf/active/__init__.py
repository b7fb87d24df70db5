"""Active learning: proposals from the labels so far, and the photos to label next."""

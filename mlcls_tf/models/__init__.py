"""Trunks, the classifier and the annotator."""

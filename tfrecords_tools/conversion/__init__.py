"""From a source to finished records."""

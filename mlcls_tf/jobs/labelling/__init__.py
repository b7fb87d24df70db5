"""The labelling page: its store of labels, its background learning, and its server."""

"""One reader a format. Each has `read(source, options) -> Dataset`."""

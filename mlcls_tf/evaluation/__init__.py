"""From scores to metrics, thresholds and the report."""

"""From scores to metrics, calibration, thresholds and the report, in NumPy alone."""

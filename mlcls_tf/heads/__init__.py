"""From features to logits and maps."""

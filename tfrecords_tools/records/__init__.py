"""The TFRecords: their keys, shards and metadata."""

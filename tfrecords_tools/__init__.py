"""From labelled photos, in the forms that people bring them, to TFRecords."""

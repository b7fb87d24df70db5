"""The state of a class in an image, as the records and all arrays named `states` hold it."""

ABSENT, PRESENT, UNKNOWN = 0, 1, 2

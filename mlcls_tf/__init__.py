"""What is in an image, and where."""

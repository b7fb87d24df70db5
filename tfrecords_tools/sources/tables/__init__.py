"""Tables of images and their tags."""

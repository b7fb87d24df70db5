"""Label Studio: tasks, each with an image and its annotations."""

"""The serve command: a model behind HTTP."""

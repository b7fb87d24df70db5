"""The loop, its losses and the stages that it runs."""

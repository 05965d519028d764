"""The recipes for images alone."""

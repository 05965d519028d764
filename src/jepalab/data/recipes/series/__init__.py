"""The recipes for series alone."""

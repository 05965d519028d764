"""The recipes for episodes."""

"""Workspaces in which a jepalab recipe is trained on a task."""

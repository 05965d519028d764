"""Workspaces in the user's own repository, in which a command prints the score."""

"""The recipes that ship with jepalab. Each is one file that can be copied and edited."""

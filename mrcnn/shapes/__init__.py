"""Shapes: reading them from files, finding them in folders, and the built-in parts."""

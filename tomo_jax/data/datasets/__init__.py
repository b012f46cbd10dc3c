"""Data sets: how label files and images are laid out as domains and splits."""

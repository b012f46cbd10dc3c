"""Static-shape array operations."""

"""Pixel formats: each turns a file into `Pixels`."""

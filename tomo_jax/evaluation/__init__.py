"""Scores for plain detections, in NumPy."""

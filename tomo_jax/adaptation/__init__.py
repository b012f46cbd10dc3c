"""Losses that carry a detector to an unlabelled domain. Used in training only."""

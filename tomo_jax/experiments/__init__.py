"""Runs over methods, seeds and ablations, beside the papers' published figures."""

"""The papers' figures, drawn from plain arrays."""

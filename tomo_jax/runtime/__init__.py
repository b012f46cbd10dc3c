"""Devices, checkpoints and the run folder."""

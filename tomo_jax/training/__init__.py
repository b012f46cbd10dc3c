"""The training state, the pure step, and the loop that holds every side effect."""

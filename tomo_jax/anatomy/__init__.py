"""What the source's labels teach about the anatomy."""

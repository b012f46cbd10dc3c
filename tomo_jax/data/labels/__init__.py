"""Label formats: each turns a label file into records."""

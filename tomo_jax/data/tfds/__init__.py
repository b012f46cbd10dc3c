"""Data sets as TensorFlow Datasets, without TensorFlow. The only importer of TFDS."""

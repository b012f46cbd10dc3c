"""From images to detections in the original pixels."""

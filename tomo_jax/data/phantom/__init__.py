"""Procedural fetal ultrasound from two simulated scanners, for running without any data."""

from .image import CLASSES, PhantomImage
from .scanner import HEIGHT, SCANNERS, WIDTH, Scanner

__all__ = ["CLASSES", "HEIGHT", "SCANNERS", "WIDTH", "PhantomImage", "Scanner"]

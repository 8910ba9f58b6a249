"""Lazy access to microscope files, videos, image directories and arrays through one `Movie` class."""

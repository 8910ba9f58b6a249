"""Cells by type and fate: the count of each stain, deaths, divisions, and which tracks are live single cells."""

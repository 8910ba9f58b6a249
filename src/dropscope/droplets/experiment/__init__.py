"""Experiments of several movies."""

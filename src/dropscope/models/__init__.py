"""Model files and their cards, inference without torch, and the bundled weights.

Interface: `array_model`, `bundled`, `card`, `classification`, `model`.
"""

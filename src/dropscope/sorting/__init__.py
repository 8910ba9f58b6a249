"""Viability sorting on a single-cell dispenser: the decision for each droplet, its log, and a yield model.

Interface: `planner`, `plates`, `scoring`, `session`, `simulated_dataset`, `sorter`.
"""

"""Gates: named, nested rules that select tracks by their measurements.

`rules` defines and stores them, `evaluation` applies them to one run, and `tables` to runs and experiments by path.
"""

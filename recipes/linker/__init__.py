"""The training recipe of the adaptive linker's edge scorer and calibrators: `python -m recipes.linker`.

`training` is the entry point. It draws simulated movies from `scenes`, and links them in `rollout`.
"""

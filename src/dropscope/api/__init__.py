"""Functions that take paths and join the packages below. `dropscope` itself re-exports them.

Interface: `counts`, `demo`, `exports`, `swimmers`, `tracks`.
"""

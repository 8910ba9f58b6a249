"""The command line: parse, call the library, print. Heavy imports are deferred until a command runs.

Interface: `main`.
"""

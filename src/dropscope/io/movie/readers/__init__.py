"""Format readers. Each has a function `open_FORMAT(path)` that returns a `Source`; `registry` selects one."""

"""Entry point of `python -m dropscope`."""

from dropscope.cli.main import main

main()

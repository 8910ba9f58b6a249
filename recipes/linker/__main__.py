"""Run the recipe. Spawned workers cannot import a package's `__main__`, so the code is in `training`."""

from recipes.linker.training import main

main()

"""Each test needs a new process, in which no kernel is loaded yet."""

import os
import subprocess
import sys

COMPARE_SIGNATURES = """
import gc, runpy, sys
from numba.core.dispatcher import Dispatcher
import dropscope

def list_signatures():
    prefixes = ("dropscope.link", "dropscope.tracks", "dropscope.detect.peaks", "dropscope.droplets.readout.beadline")
    kernels = [item for item in gc.get_objects() if issubclass(type(item), Dispatcher)]
    kernels = [kernel for kernel in kernels if kernel.__module__.startswith(prefixes)]
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

_, movie, output = sys.argv
sys.argv[1:] = ["uint16"]
runpy.run_module("dropscope.droplets.precompilation", run_name="__main__")
precompiled = list_signatures()
dropscope.run(movie, output, dropscope.RunSettings(frames="0:2", readout={"beadline": ["TRITC"]}))
print(len(precompiled) > 10, list_signatures() - precompiled)
"""

QUERY_CACHE = """
from dropscope.core.parallel import compile_kernel, is_missing_from_cache

@compile_kernel
def increment(number):
    return number + 1

print(is_missing_from_cache(increment), increment(1), is_missing_from_cache(increment))
"""


def run_script(path, *arguments, **environment):
    return subprocess.check_output([sys.executable, path, *arguments], env=os.environ | environment, text=True).strip()


def test_run_needs_only_precompiled_signatures_for_lines_cells_and_links(movie, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(COMPARE_SIGNATURES)
    assert run_script(script, movie, tmp_path / "run") == "True set()"


def test_kernel_is_missing_from_cache_until_compiled(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(QUERY_CACHE)
    environment = {"NUMBA_CACHE_LOCATOR_CLASSES": "InTreeCacheLocator"}
    assert run_script(script, **environment) == "True 2 False"
    script.touch()
    assert run_script(script, **environment) == "False 2 False"

"""The command as a process, under the conditions of other computers."""

import os
import subprocess
import sys

import numpy as np
import tifffile


def run_python(*arguments, **environment):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, env=os.environ | environment)


def test_non_ascii_channel_prints_in_legacy_code_page(tmp_path):
    name = "IFN\N{GREEK SMALL LETTER GAMMA}"
    metadata = {"axes": "CYX", "Channel": {"Name": ["BF", name]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.ones((2, 20, 20), "u2"), metadata=metadata)
    result = run_python("-m", "dropscope", "info", tmp_path / "a.ome.tif", PYTHONIOENCODING="cp1252")
    assert name in result.stdout.decode()


def test_kernels_run_without_writable_cache(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("from dropscope.core.parallel import compile_kernel\nprint(compile_kernel(lambda n: n + 1)(2))")
    # With only this locator and no directory for it, numba finds nowhere to cache.
    result = run_python(script, NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator", NUMBA_CACHE_DIR="")
    assert result.stdout.strip() == b"3"


def test_interrupt_during_import_is_not_lost(tmp_path):
    (tmp_path / "swallows.py").write_text(
        "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\nexcept BaseException:\n    pass\n"
    )
    (tmp_path / "script.py").write_text(
        "import signal, time\n"
        "from dropscope.cli.interrupts import install_interrupt_handler\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "install_interrupt_handler()\n"
        "import swallows\n"
        "for _ in range(3000): time.sleep(0.01)\n"
    )
    assert b"KeyboardInterrupt" in run_python(tmp_path / "script.py").stderr

"""Fills each compile cache as its owner does, in ways that Python's redirection cannot follow."""

import ctypes
import subprocess
from pathlib import Path

from triton.runtime.cache import get_cache_manager

# Triton builds a helper library, stores it through Python and loads it.
mapped = Path("/proc/self/maps").read_text().split()
library = Path(next(path for path in mapped if "/libm.so" in path)).read_bytes()
ctypes.CDLL(get_cache_manager("00").put(library, "helper.so", binary=True))

# ninja and the CUDA driver write by themselves.
for folder in (
    "${TORCH_EXTENSIONS_DIR:-$HOME/.cache/torch_extensions}",
    "${CUDA_CACHE_PATH:-$HOME/.nv/ComputeCache}",
):
    subprocess.run(f'mkdir -p "{folder}" && touch "{folder}/built"', shell=True, check=True)
print("all caches work")

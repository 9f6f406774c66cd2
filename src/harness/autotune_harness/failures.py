"""Says what an exception means for a trial."""

from __future__ import annotations

from .settings import Config

_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    # cuBLAS and cuDNN 8, then cuDNN 9.
    "_alloc_failed",
    "_allocation_failed",
    # Loader workers have filled /dev/shm.
    "out of shared memory",
    "shared memory (shm)",
    "shared memory(shm)",
)
# Triton's words for a kernel that this kind of card cannot run, however much memory is free.
_KERNEL_TOO_LARGE = "out of resource"
# What PyTorch says when a model cannot run with a knob. It counts only if that knob was set.
_REFUSALS = {
    "precision": ("half", "bfloat16", "autocast"),
    "channels_last": ("view size is not compatible", "contiguous"),
    "fused_optimizer": ("fused",),
    "compile": ("dynamo", "inductor", "cudagraph", "triton", _KERNEL_TOO_LARGE),
}
_LONGEST_MESSAGE = 400


def classify(error: BaseException, config: Config) -> tuple[str, str]:
    """The kind of failure, and one line about it."""
    line = _cause(error)
    message = line.removesuffix(": ")[:_LONGEST_MESSAGE]
    text = f"{type(error).__module__} {line}".lower()
    lacks_memory = any(sign in text for sign in _OUT_OF_MEMORY) and _KERNEL_TOO_LARGE not in text
    if isinstance(error, MemoryError) or lacks_memory:
        return "oom", message
    for knob, signs in _REFUSALS.items():
        if config.get(knob) not in (None, False, "fp32") and any(sign in text for sign in signs):
            return "unsupported", message
    return "crashed", message


def _cause(error: BaseException) -> str:
    """The line that says what failed. Advice and links may follow it."""
    lines = [line for line in str(error).splitlines() if line.strip()] or [""]
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    if lines[0].startswith("Caught ") and frames:
        # An error from a loader worker holds that worker's traceback.
        return next((line for line in lines[frames[-1] :] if line[0] != " "), lines[-1]).strip()
    # An error that wraps another, as the compiler's do, announces it with a colon.
    count = 2 if lines[0].rstrip().endswith(":") else 1
    return f"{type(error).__name__}: {' '.join(line.strip() for line in lines[:count])}"

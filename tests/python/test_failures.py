"""Errors are told apart by the words that torch, cuDNN and Triton really use."""

import pytest
from autotune_harness.reporting.failures import classify

IN_A_WORKER = """Caught AcceleratorError in DataLoader worker process 0.
Original Traceback (most recent call last):
  File "train.py", line 9, in __getitem__
    return image.is_pinned()
torch.AcceleratorError: CUDA error: initialization error
Search for `cudaErrorInitializationError' in https://docs.nvidia.com/ for more information.
"""
TRITON = "out of resource: shared memory, Required: 131072, Hardware limit: 101376."


@pytest.mark.parametrize(
    ("text", "kind", "said"),
    [
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "oom", "cuDNN"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`", "oom", "CUBLAS"),
        ("backend='inductor' raised:\nOutOfMemoryError: CUDA out of memory.\n\nSet", "oom", "CUDA"),
        ("backend='inductor' raised:\nAssertionError: bad stride", "unsupported", "bad stride"),
        (TRITON, "unsupported", "Hardware limit"),
        ("unable to allocate shared memory(shm) for file </torch_1_2_3>", "oom", "shm"),
        (IN_A_WORKER, "crashed", "torch.AcceleratorError: CUDA error: initialization error"),
    ],
)
def test_the_kind_and_the_cause(text, kind, said):
    failed = classify(RuntimeError(text), {"compile": True})
    assert failed.kind == kind and said in failed.message, failed

"""Writes what `autotune doctor` shows of this Python to a file. Python 3.6 can run it."""

import json
import platform
import sys
import warnings


def _first_line(error: object) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def _main() -> None:
    facts: dict[str, object] = {"path": sys.executable, "version": platform.python_version()}
    facts.update(dict.fromkeys(("torch", "torch_error", "built_for_cuda", "gpu", "cuda_error")))
    try:
        import torch

        facts.update(torch=str(torch.__version__), built_for_cuda=torch.version.cuda)
    except Exception as error:
        facts["torch_error"] = _first_line(error)
    else:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                if getattr(torch.backends, "mps", None) and torch.backends.mps.is_available():
                    facts["gpu"] = "mps"
                else:
                    # A card that is too old for this build fails only when a kernel is launched.
                    torch.ones(1, device="cuda").add(1).item()
                    facts["gpu"] = torch.cuda.get_device_name()
            except Exception as error:
                facts["cuda_error"] = _first_line(error)
    with open(sys.argv[1], "w") as file:
        json.dump(facts, file)


_main()

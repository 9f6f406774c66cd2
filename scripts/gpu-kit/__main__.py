"""Makes `python3 KIT` run the kit in the folder KIT."""

import sys
from pathlib import Path

from gpu_kit.cli import main

sys.exit(main(Path(__file__).resolve().parent))

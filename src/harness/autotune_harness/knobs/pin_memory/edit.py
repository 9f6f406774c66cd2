"""Writes `pin_memory` where the script builds its training loader."""

from ..loader_edit import set_option

edit = set_option

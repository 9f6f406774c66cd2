"""Takes the tensors of the stopped step off the GPU, where they would add to each block's peak."""

from __future__ import annotations

import itertools
from typing import Any

from torch import Tensor

from ..base import callsites
from ..objects import reachable
from ..objects.saved_objects import SMALL_BYTES
from ..standalone.walk import is_a
from .saved_tensors import is_plain
from .training_loop import TrainingLoop


def move_to_host(found: list[Any], training: TrainingLoop, lasting: list[Any]) -> int:
    """Moves the model's large outputs, and the large tensors that only the loop's own variables
    hold. Gives their size in bytes."""
    frame, assigned = training.frame, training.own_names()
    outer = itertools.dropwhile(lambda each: each is not frame, callsites.frames())
    scopes = [*(each.f_locals for each in outer), *reachable.project_globals()]
    own_scope = scopes[0]
    variables = [
        value
        for scope in scopes
        for name, value in scope.items()
        if scope is not own_scope or name not in assigned
    ]
    kept = {id(each) for each in reachable.objects([*lasting, *variables], left_out=own_scope)}
    moved_bytes = 0
    for each in found:
        is_large = is_a(each, Tensor) and is_plain(each) and each.nbytes > SMALL_BYTES
        if is_large and each.is_cuda and not (each.is_leaf and id(each) in kept):
            each.data = each.detach().cpu()
            moved_bytes += each.nbytes
    return moved_bytes

"""Says whether the two branches of an `if` differ in more than one knob."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

from .source import inside, last_name

# Functions that compute their result and change nothing.
_PURE = re.compile(
    r"int|bool|str|float|min|max|len|getattr|hasattr|isinstance|lower|upper|startswith|endswith|get"
    r"|format|is_\w+|\w+_count|sched_getaffinity|nullcontext|suppress|enable_grad"
)
_LOGS = re.compile(
    r"(p?print\w*|\w*_print|log\w*|warn\w*|echo|add_(text|hparams)|save_hyperparameters)$"
    r"|.*\.(p?print|log|log_\w+|info|debug|warn\w*|error|echo|add_(text|hparams)|config\.update)$"
    r"|(wandb|mlflow)\.|tqdm\.write$|.*\.save_hyperparameters$"
)


def is_pure(call: ast.Call) -> bool:
    return bool(_PURE.fullmatch(last_name(call)))


def only_reports(statement: ast.AST) -> bool:
    """Whether a statement prints, logs or raises. None of those trains the model in another way."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return bool(_LOGS.match(ast.unparse(statement.value.func)))
    return isinstance(statement, (ast.Raise, ast.Assert, ast.Pass, ast.Import, ast.ImportFrom))


def differing_targets(
    branch: ast.If, sets_knob: Callable[[ast.AST], bool]
) -> list[ast.expr] | None:
    """The variables that the branches assign differently. `None` if they differ in more than
    those, the code that sets the knob, and what they report."""
    sides = [_without_knob(each, sets_knob) for each in (branch.body, branch.orelse)]
    shared = set(map(ast.dump, sides[0])) & set(map(ast.dump, sides[1]))
    targets: list[ast.expr] = []

    def rest(statements: list[ast.stmt]) -> list[str]:
        kept = []
        for each in statements:
            if ast.dump(each) in shared or not all(map(is_pure, inside(each, ast.Call))):
                kept.append(ast.dump(each))
            elif isinstance(each, ast.Assign):
                targets.extend(each.targets)
            elif not isinstance(each, ast.If) or rest(each.body) or rest(each.orelse):
                kept.append(ast.dump(each))
        return kept

    return targets if rest(sides[0]) == rest(sides[1]) else None


def _without_knob(
    statements: list[ast.stmt], sets_knob: Callable[[ast.AST], bool]
) -> list[ast.stmt]:
    copy = ast.parse("\n".join(map(ast.unparse, statements)))
    return list(_KnobEraser(sets_knob).visit(copy).body)


class _KnobEraser(ast.NodeTransformer):
    """Rewrites code as it would be written without the knob, and without what only reports."""

    def __init__(self, sets_knob: Callable[[ast.AST], bool]) -> None:
        self._sets_knob = sets_knob

    def visit(self, node: ast.AST) -> Any:
        return None if only_reports(node) else super().visit(node)

    def visit_With(self, node: ast.With) -> Any:
        calls = [each.context_expr for each in node.items]
        is_neutral = all(
            isinstance(c, ast.Call) and (self._sets_knob(c) or is_pure(c)) for c in calls
        )
        self.generic_visit(node)
        return node.body if is_neutral else node

    def visit_If(self, node: ast.If) -> Any:
        self.generic_visit(node)
        return node if node.body or node.orelse else None

    def visit_Expr(self, node: ast.Expr) -> Any:
        self.generic_visit(node)
        return node if any(inside(node, ast.Call)) else None

    def visit_Assign(self, node: ast.Assign) -> Any:
        sets_knob = isinstance(node.value, ast.Call) and self._sets_knob(node.value)
        self.generic_visit(node)
        is_same = ast.unparse(node.targets[0]) == ast.unparse(node.value)
        keeps_own_object = sets_knob and isinstance(node.value, ast.Constant)
        is_knob = not isinstance(node.targets[0], ast.Name) and self._sets_knob(node.targets[0])
        is_stored = keeps_own_object and not isinstance(node.targets[0], ast.Name)
        return None if is_same or is_stored or is_knob else node

    def visit_Call(self, node: ast.Call) -> Any:
        sets_knob = self._sets_knob(node)
        others = [each for each in node.keywords if not self._sets_knob(each)]
        had_keyword, node.keywords = others != node.keywords, others
        self.generic_visit(node)
        if sets_knob:
            # Such a call passes its argument on, as `torch.compile(model)` does, or steps it.
            given = node.args[0] if node.args else ast.Constant(None)
            if last_name(node) == "step":
                return ast.Call(ast.Attribute(given, "step", ast.Load()), [], [])
            return given
        if had_keyword and isinstance(node.func, ast.Attribute) and not (node.args or others):
            return node.func.value
        return node

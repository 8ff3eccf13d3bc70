"""Small wrong changes to a module, each of which a test should notice. `dev.mutate` tries them."""

import ast
import copy
import gc
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_OPERATORS = [
    (ast.Lt, ast.LtE),
    (ast.Gt, ast.GtE),
    (ast.Eq, ast.NotEq),
    (ast.In, ast.NotIn),
    (ast.Is, ast.IsNot),
    (ast.Add, ast.Sub),
    (ast.BitOr, ast.BitAnd),
]
_OTHER_OPERATOR = dict(_OPERATORS) | {second: first for first, second in _OPERATORS}
_OTHER_FUNCTION = {"min": "max", "max": "min", "any": "all", "all": "any"}


class Mutant(NamedTuple):
    path: Path
    statement: ast.stmt  # a top-level function, a method, or the assignment of a constant
    old: ast.AST
    new: ast.AST

    def __str__(self) -> str:
        old, new = (ast.unparse(node).splitlines()[0] for node in (self.old, self.new))
        return f"{self.path}:{self.old.lineno}: {old}  ->  {new}"

    @property
    def outlives_its_line(self) -> bool:
        """A test can depend on a constant, or on a cached result, without running its line."""
        if isinstance(self.statement, ast.Assign):
            return True
        decorators = (ast.unparse(one).partition("(")[0] for one in self.statement.decorator_list)
        return not {"cache", "lru_cache"}.isdisjoint(decorators)

    def apply(self, tree: ast.Module, functions: list[FunctionType]) -> None:
        """To the code that is already imported. There is no way back, so call it in a forked process."""
        if isinstance(self.statement, ast.Assign):
            _replace_constant(self.statement.targets[0].id, self.old, self.new)
            return
        _Replace(self.old, self.new).visit(self.statement)
        compiled = compile(ast.fix_missing_locations(tree), self.path.resolve(), "exec")
        code = {(one.co_qualname, one.co_firstlineno): one for one in _code_objects(compiled)}
        for function in functions:
            old = function.__code__
            if old.co_name == self.statement.name:
                function.__code__ = code[old.co_qualname, old.co_firstlineno]
                if hasattr(cached := function.__globals__.get(old.co_name), "cache_clear"):
                    cached.cache_clear()  # Collecting the tests may have filled it.


def functions_of(path: Path) -> list[FunctionType]:
    """Also those inside a property, a cache or a validator."""
    filename = str(path.resolve())
    return [one for one in gc.get_objects() if type(one) is FunctionType and one.__code__.co_filename == filename]


def mutants(path: Path, tree: ast.Module) -> Iterator[Mutant]:
    methods = [member for one in tree.body if isinstance(one, ast.ClassDef) for member in one.body]
    for statement in (*tree.body, *methods):
        if isinstance(statement, ast.FunctionDef):
            for node in _walk(statement.body):
                yield from (Mutant(path, statement, old, new) for old, new in _changes(node))
        elif statement in tree.body and _is_number_constant(statement):
            yield Mutant(path, statement, statement.value, ast.BinOp(statement.value, ast.Add(), ast.Constant(1)))


def _walk(nodes: list[Any]) -> Iterator[ast.AST]:
    """Leaves out what changes no behaviour but a message's wording: f-strings and type annotations."""
    for node in nodes:
        if isinstance(node, ast.AST) and not isinstance(node, ast.JoinedStr):
            yield node
            for name, value in ast.iter_fields(node):
                if name not in ("annotation", "returns"):
                    yield from _walk(value if isinstance(value, list) else [value])


def _changes(node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    match node:
        case ast.Compare(ops=operators):
            for index, operator in enumerate(operators):
                other = _OTHER_OPERATOR[type(operator)]()
                yield node, _with(node, ops=[*operators[:index], other, *operators[index + 1 :]])
        case ast.BinOp(op=operator) if type(operator) in _OTHER_OPERATOR:
            yield node, _with(node, op=_OTHER_OPERATOR[type(operator)]())
        case ast.BoolOp(values=values):
            for dropped in values:
                rest = [value for value in values if value is not dropped]
                yield node, rest[0] if len(rest) == 1 else _with(node, values=rest)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield node, operand
        case ast.If(test=test) | ast.IfExp(test=test):
            yield test, ast.Constant(False)
            yield test, ast.Constant(True)
        case ast.comprehension(ifs=tests):
            yield from ((test, ast.Constant(True)) for test in tests)
        case ast.Constant(value=bool(value)):
            yield node, ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield node, ast.Constant(value + 1)
        case ast.Name(id=name) if name in _OTHER_FUNCTION:
            yield node, _with(node, id=_OTHER_FUNCTION[name])
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Raise() | ast.Break() | ast.Continue():
            yield node, ast.Pass()


def _with(node: ast.AST, **fields: Any) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _is_number_constant(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Assign) or not isinstance(statement.targets[0], ast.Name):
        return False
    parts = [node for node in ast.walk(statement.value) if not isinstance(node, ast.BinOp | ast.operator)]
    return all(isinstance(part, ast.Constant) and type(part.value) is int for part in parts)


def _replace_constant(name: str, old: ast.AST, new: ast.AST) -> None:
    """In every module of ours that has imported it. The tests keep the right value."""
    before, after = (eval(ast.unparse(node)) for node in (old, new))
    for module_name, module in sys.modules.items():
        if module_name.startswith("csr_approver.") and vars(module).get(name) == before:
            setattr(module, name, after)


class _Replace(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return ast.copy_location(self._new, node) if node is self._old else self.generic_visit(node)


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)

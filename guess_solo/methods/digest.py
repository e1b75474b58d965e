"""A digest of the code behind a user's method or target, so that an edit can be told.

It covers the class and whatever of the user's own it names, in any module. Comments, docstrings,
layout and the rest of a file leave it unchanged.
"""

import ast
import functools
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from guess_solo.config.schema import Config
from guess_solo.methods.outside import import_class, references

Definition = tuple[str, str | None]
"""A module, and a name in it or None for all of it."""

STANDARD_LIBRARY = sysconfig.get_path("stdlib")
INSTALLED = {"site-packages", "dist-packages"}
ASSIGNMENTS = (ast.Assign, ast.AnnAssign)


def code_digest(cfg: Config) -> str:
    """A digest of the user's classes in a config. Empty if there are none, or they have no file."""
    classes = [import_class(reference) for reference in sorted(references(cfg))]
    packages = {kind.__module__.partition(".")[0] for kind in classes}
    waiting: list[Definition] = [(c.__module__, c.__qualname__.partition(".")[0]) for c in classes]
    done, texts = set[Definition](), set[str]()
    while waiting:
        if (definition := waiting.pop()) in done:
            continue
        done.add(definition)
        module, name = definition
        statements = _statements(module, packages)
        is_a_value = any(
            name in _bound(statement)
            for statement in statements
            if isinstance(statement, ASSIGNMENTS)
        )
        for statement in statements:
            bound = _bound(statement) | (_called(statement) if is_a_value else set())
            if name is None or bound & {name, "*"}:
                if not isinstance(statement, ast.Import | ast.ImportFrom):
                    texts.add(ast.unparse(statement))
                waiting += _used(statement, module, name)
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest() if texts else ""


def _statements(module: str, packages: set[str]) -> list[ast.stmt]:
    """A module's statements, if it is the user's: beside the named classes, or not installed."""
    file, package = _file_of(module), module.partition(".")[0]
    if not file or file.suffix != ".py" or package in ("guess_solo", "solo"):
        return []
    is_library = file.is_relative_to(STANDARD_LIBRARY) or INSTALLED & set(file.parts)
    return [] if is_library and package not in packages else _parsed(file.read_bytes())


@functools.lru_cache(256)
def _parsed(source: bytes) -> list[ast.stmt]:
    """A module's statements, without docstrings."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_text(statement)] or [ast.Pass()]
    return tree.body


def _file_of(module: str) -> Path | None:
    if module in sys.modules:
        name = getattr(sys.modules[module], "__file__", None)
    else:  # A function may import it only when it runs.
        try:
            name = (spec := importlib.util.find_spec(module)) and spec.origin
        except (ImportError, ValueError):
            return None
    return Path(name) if name and Path(name).is_file() else None


def _is_text(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _bound(node: ast.AST) -> set[str]:
    """The names that a module's statement defines, or whose attributes or items it sets."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
    return {name for child in ast.iter_child_nodes(node) for name in _bound(child)}


def _called(statement: ast.stmt) -> set[str]:
    """The name whose method a statement calls, as in `WEIGHTS.update(a=1)`."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):
            return {name}
    return set()


def _read(node: ast.AST) -> set[str]:
    """The names that it reads, but for a function's own variables."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    names = {name for child in ast.iter_child_nodes(node) for name in _read(child)}
    if not isinstance(node, ast.FunctionDef):
        return names
    local = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
    local |= {name for inner in node.body for name in _bound(inner)}
    return (names - local) | _read(node.args)


def _used(statement: ast.stmt, module: str, wanted: str | None) -> Iterator[Definition]:
    """What the statement reads from its module, and what it imports."""
    nodes = list(ast.walk(statement))
    yield from ((module, name) for name in _read(statement))
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        for alias in node.names:
            if node is statement and wanted and not _bound(alias) & {wanted, "*"}:
                continue
            if isinstance(node, ast.Import):
                yield alias.name, None
                continue
            package = getattr(sys.modules.get(module), "__package__", module.rpartition(".")[0])
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield origin, wanted if alias.name == "*" else alias.name
            yield f"{origin}.{alias.name}", None

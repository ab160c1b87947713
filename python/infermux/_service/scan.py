"""Reads a service's source for names that only the installed BentoML has.

Found before the import, they cost no restart; and those used only inside a handler would
otherwise be met by some client's request.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path

from .alias import lacking_part

MAX_FILES = 2000


def first_lacking_name(folder: Path, module: str) -> str | None:
    """Looks in `module`, and in the modules under `folder` that it imports."""
    waiting = [module]
    seen: set[Path] = set()
    while waiting and len(seen) < MAX_FILES:
        parts = waiting.pop().split(".")
        for length in range(1, len(parts) + 1):
            stem = folder.joinpath(*parts[:length])
            for file in stem / "__init__.py", Path(f"{stem}.py"):
                if file in seen or not file.is_file():
                    continue
                seen.add(file)
                try:
                    tree = ast.parse(file.read_bytes())
                except (SyntaxError, ValueError, OSError):
                    continue  # The import will say what is wrong with it.
                for name, is_import in _dotted_names(tree, file.parent.relative_to(folder).parts):
                    if lacking := lacking_part(name):
                        return lacking
                    waiting += [name] * is_import
    return None


def _nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All but those that never run in a server."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        yield node
        test = ast.unparse(node.test) if isinstance(node, ast.If) else ""
        skipped = test.endswith("TYPE_CHECKING") or test == "__name__ == '__main__'"
        waiting += node.orelse if skipped and isinstance(node, ast.If) else ast.iter_child_nodes(node)


def _dotted_names(tree: ast.AST, package: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """What a module imports, and the attributes that it takes of those imports."""
    nodes, bound = list(_nodes(tree)), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                first = alias.name.partition(".")[0]
                bound[alias.asname or first] = alias.name if alias.asname else first
                yield alias.name, True
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            for alias in node.names:
                name = bound[alias.asname or alias.name] = ".".join(
                    filter(None, [*base, node.module, alias.name])
                )
                yield name, True
    for node in nodes:
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if attributes and isinstance(node, ast.Name) and node.id in bound:
            yield ".".join([bound[node.id], *attributes]), False

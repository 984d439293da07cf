"""Find the project's files that a stage imports, lazy imports included."""

import ast
from importlib.util import resolve_name
from pathlib import Path

REPO = Path(__file__).parents[1]


def module_file(module):
    path = REPO.joinpath(*module.split("."))
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.exists()), None)


def direct_imports(file):
    package = ".".join(file.relative_to(REPO).parts[:-1])
    names = {package}
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
    names |= {name.rpartition(".")[0] for name in names}
    return {module_file(name) for name in names if name.split(".")[0] == "stages"} - {None}


def imported_files(stage):
    found, waiting = set(), {module_file(f"stages.{stage}")}
    while waiting:
        found |= waiting
        waiting = {each for file in waiting for each in direct_imports(file)} - found
    return {str(file.relative_to(REPO)) for file in found}

"""Conventions of the source that ruff, mypy and import-linter cannot check."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest
import typer

from dropscope.cli.main import app
from dropscope.core.messages import PARAMETER_PATTERN, get_option_name

SOURCE = Path(__file__).parent.parent / "src" / "dropscope"
PACKAGES = sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))
LIBRARY_PACKAGES = [package for package in PACKAGES if package != "cli"]


@cache
def parse_package(package):
    return {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted((SOURCE / package).rglob("*.py"))}


def list_public_functions(node):
    for child in node.body:
        if isinstance(child, ast.FunctionDef) and not child.name.startswith("_"):
            # An override inherits its docstring.
            if "override" not in map(ast.unparse, child.decorator_list):
                yield child
        elif isinstance(child, ast.ClassDef) and not child.name.startswith("_"):
            yield from list_public_functions(child)


def list_messages(tree):
    """List the string literals that are not docstrings."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings]
    return [node.value for node in constants if isinstance(node.value, str)]


@cache
def list_imported_modules(package):
    nodes = (node for tree in parse_package(package).values() for node in ast.walk(tree))
    return {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}


def list_options(command):
    options = {option for parameter in command.params for option in parameter.opts}
    return options.union(*map(list_options, getattr(command, "commands", {}).values()))


@pytest.mark.parametrize("package", LIBRARY_PACKAGES)
def test_public_functions_document_every_parameter(package):
    undocumented = [
        f"{path.name}: {function.name}({argument.arg})"
        for path, tree in parse_package(package).items()
        for function in list_public_functions(tree)
        for argument in ast.iter_child_nodes(function.args)
        if isinstance(argument, ast.arg) and argument.arg not in ("self", "cls")
        if not re.search(rf"^(\w+, )*\**{argument.arg}\b", ast.get_docstring(function) or "", re.MULTILINE)
    ]
    assert undocumented == []


@pytest.mark.parametrize("package", PACKAGES)
def test_array_annotations_state_their_element_type(package):
    bare = [
        f"{path.name}:{annotation.lineno}"
        for path, tree in parse_package(package).items()
        for node in ast.walk(tree)
        if (annotation := getattr(node, "annotation", None) or getattr(node, "returns", None))
        if "np.ndarray" in ast.unparse(annotation)
    ]
    assert bare == []


@pytest.mark.parametrize("package", LIBRARY_PACKAGES)
def test_messages_name_parameters_that_have_options(package):
    options = list_options(typer.main.get_command(app))
    messages = [message for tree in parse_package(package).values() for message in list_messages(tree)]
    parameters = {match[1] for message in messages for match in PARAMETER_PATTERN.finditer(message)}
    assert {parameter for parameter in parameters if get_option_name(parameter) not in options} == set()
    assert [message for message in messages if options & set(re.findall(r"--[a-z-]+", message))] == []


@pytest.mark.parametrize("package", PACKAGES)
def test_other_packages_import_only_the_stated_interface(package):
    docstring = ast.get_docstring(parse_package(package)[SOURCE / package / "__init__.py"])
    interface = set(re.findall(r"`([\w.]+)`", docstring.partition("Interface:")[2]))
    prefix = f"dropscope.{package}."
    imported = {
        module.removeprefix(prefix)
        for other in set(PACKAGES) - {package}
        for module in list_imported_modules(other)
        if module.startswith(prefix)
    }
    assert imported <= interface

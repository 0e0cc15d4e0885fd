"""Every public name is documented in full, and every example in a docstring runs."""

import doctest
import inspect
import re
import typing
from functools import cached_property
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import vqseg
from vqseg.imaging.field import imaging_field

SOURCE = Path(vqseg.__file__).parent
PUBLIC = {
    name: item
    for package in (vqseg, vqseg.theory, vqseg.phantoms)
    for name in package.__all__
    if callable(item := getattr(package, name))
} | {"imaging_field": imaging_field}
WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


def section(item, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(\n\n\w+\n-+\n|\Z)", own_doc(item), re.S | re.M)
    return found[1] if found else ""


def own_doc(item):
    return inspect.cleandoc(item.__doc__ or "")


def listed(item, title):
    """The names that a section describes."""
    heads = re.findall(r"^\S.*(?=\n )", section(item, title), re.M)
    return {name for head in heads for name in re.findall(r"\w+", head)}


def members(cls):
    """The methods and properties that vqseg gives a class, its bases included."""
    for base in cls.__mro__:
        for name, member in vars(base).items():
            function = getattr(member, "__func__", member)
            is_property = isinstance(member, property | cached_property)
            is_ours = inspect.isfunction(function) and function.__module__.startswith("vqseg")
            if name[0] != "_" and base.__module__.startswith("vqseg") and (is_property or is_ours):
                yield name, function, is_property


def types_in(hint):
    yield hint
    for argument in typing.get_args(hint):
        yield from types_in(argument)


def function_faults(function):
    signature = inspect.signature(function)
    if set(signature.parameters) - {"self", "cls"} != listed(function, "Parameters"):
        yield "Parameters"
    if signature.return_annotation is not None and not listed(function, "Returns"):
        yield "Returns"
    for hint in types_in(signature.return_annotation):
        if inspect.isclass(hint) and hint.__module__.startswith("vqseg"):
            yield from [f"{hint.__name__} is not exported"] * (hint not in PUBLIC.values())


def is_described_in_prose(method):
    """A short method needs no sections and no example if its docstring names every parameter."""
    parameters, doc = set(inspect.signature(method).parameters) - {"self", "cls"}, own_doc(method)
    return "\n---" not in doc and parameters <= set(re.findall(r"``(\w+)``", doc))


def class_faults(cls):
    described = listed(cls, "Parameters") | listed(cls, "Attributes")
    if not issubclass(cls, Exception):
        yield from set(inspect.signature(cls).parameters) - described
    for name, member, is_property in members(cls):
        if not (member.__doc__ or (is_property and name in described)):
            yield f"{name}: no docstring"
        elif not (is_property or is_described_in_prose(member)):
            yield from (f"{name}: {fault}" for fault in function_faults(member))
            if f".{name}(" not in section(member, "Examples") + section(cls, "Examples"):
                yield f"{name}: no example, here or in the class"


def test_public_names_are_documented():
    faults = []
    for name, item in PUBLIC.items():
        own = class_faults(item) if inspect.isclass(item) else function_faults(item)
        faults += [f"{name}: {fault}" for fault in own]
        if ">>> " not in section(item, "Examples") or "+SKIP" in own_doc(item):
            faults.append(f"{name}: no example that runs")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_run(name, tmp_path_factory, monkeypatch):
    """Each runs in an empty folder, with ``np``, ``vqseg`` and its module's names."""
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(
        import_module(name), extraglobs={"np": np, "vqseg": vqseg}
    ):
        if example.examples:
            monkeypatch.chdir(tmp_path_factory.mktemp("example"))
            runner.run(example)
    assert runner.tries and not runner.failures

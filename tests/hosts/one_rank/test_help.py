"""help() describes each name."""

import ast
import inspect
import itertools
from pathlib import Path

import shardbag
import shardbag.torch


def is_described(name, value):
    # Dataclasses, named tuples and nanobind fill in a signature where there is no text.
    text = (value.__doc__ or "").strip()
    return bool(text) and (not text.startswith(f"{name}(") or "\n\n" in text)


def public_names():
    for module in shardbag, shardbag.torch:
        for name in module.__all__:
            value = getattr(module, name)
            yield name, value
            for member_name, member in vars(value).items() if inspect.isclass(value) else []:
                is_call = inspect.isroutine(member) or isinstance(member, property)
                if is_call and not member_name.startswith("_"):
                    yield member_name, getattr(value, member_name)


def test_every_public_name_has_a_docstring():
    assert [name for name, value in public_names() if not is_described(name, value)] == []


def test_no_description_follows_a_field_where_help_cannot_see_it():
    hidden = [
        f"{node.name}.{field.target.id}"
        for file in Path(shardbag.__file__).parent.glob("*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef)
        for field, after in itertools.pairwise(node.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    ]
    assert hidden == []

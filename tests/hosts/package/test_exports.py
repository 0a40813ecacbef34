"""The shared library exports what the public headers declare, and nothing else."""

import re

import pytest
from processes import ROOT, run


def symbols(*flags):
    """Pairs of nm's letter and the name, without a version."""
    listing = run("nm", "--defined-only", "--demangle", *flags)
    return set(re.findall(r"^[0-9a-f]+ (\w) ([^@\n]+)", listing, re.MULTILINE))


@pytest.fixture(scope="module")
def headers():
    text = "".join(path.read_text() for path in ROOT.glob("*/include/shardbag/*.h"))
    return re.sub(r"//.*", "", text)


@pytest.fixture(scope="module")
def exported(build):
    # The absolute symbols name the version nodes.
    return {name for kind, name in symbols("--dynamic", build / "libshardbag.so") if kind != "A"}


def is_public(symbol, headers):
    classes = "|".join(re.findall(r"^class (\w+)", headers, re.MULTILINE))
    functions = "|".join(re.findall(r"^\w[^(=\n]* (\w+)\(", headers, re.MULTILINE))
    name = rf"(shardbag::({classes})::(~?\w+|operator=)|shardbag::({functions}))(\[abi:\w+\])?\("
    return re.match(name, symbol) or re.fullmatch(
        rf"({functions})|typeinfo .*for shardbag::({classes})", symbol
    )


def test_nothing_private_is_exported(exported, headers):
    assert {name for name in exported if not is_public(name, headers)} == set()


def test_every_c_function_is_exported(exported, headers):
    declared = set(re.findall(r"\b(shardbag_\w+)\(", headers))
    assert "shardbag_create" in declared
    assert declared - exported == set()


def test_every_cpp_function_is_exported(exported, headers, build):
    defined = {name for kind, name in symbols(build / "libshardbag.a") if kind == "T"}
    public = {name for name in defined if is_public(name, headers)}
    assert "shardbag::Embeddings::wait()" in public
    assert public - exported == set()

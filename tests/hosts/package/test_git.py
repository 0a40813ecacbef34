"""Builds from a git URL.

Each build folder lies directly in its copy of the source, as the main one does. With the same flags
too, ccache then has every object of the library and the program.
"""

import json
import shutil
import sys

import pytest
from processes import (
    EXAMPLES,
    ON_TWO_RANKS,
    ROOT,
    assert_example_learns,
    assert_torch_example_learns,
    run,
)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A repository of the source as it is now, with any changes that are not committed."""
    repository = tmp_path_factory.mktemp("git") / "shardbag"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns("build", "build-*", ".*"))
    run("git", "init", "--initial-branch=main", cwd=repository)
    run("git", "add", ".", cwd=repository)
    run(
        "git", "-c", "user.name=Test", "-c", "user.email=", "commit", "-m", "Source", cwd=repository
    )
    return f"file://{repository}"


@pytest.fixture
def configure(cache):
    def call(source, build, *flags):
        run(
            "cmake",
            "-S",
            source,
            "-B",
            build,
            "-GNinja",
            "-DCMAKE_BUILD_TYPE=Release",
            "-DSHARDBAG_CUDA=OFF",
            "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache",
            f"-DSHARDBAG_WERROR={cache['SHARDBAG_WERROR']}",
            *flags,
        )

    return call


def test_fetch_content_builds_the_examples_and_only_the_library(url, configure, tmp_path):
    clone = tmp_path / "shardbag-src"
    flags = [
        f"-DSHARDBAG_GIT_URL={url}",
        "-DSHARDBAG_GIT_TAG=main",
        f"-DFETCHCONTENT_BASE_DIR={tmp_path}",
    ]
    configure(EXAMPLES, tmp_path / "first", *flags)  # The second build folder needs the clone.
    configure(EXAMPLES, clone / "build", *flags)
    run("cmake", "--build", clone / "build", CCACHE_BASEDIR=clone)
    assert_example_learns(clone / "build/cpp_host")
    assert_example_learns(clone / "build/c_host")

    targets = run("ninja", "-C", clone / "build", "-t", "targets", "all")
    assert "shardbag_shared" in targets
    assert "shardbag_program" not in targets and "unit_tests" not in targets
    run("cmake", "--install", clone / "build", "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def test_add_subdirectory_installs_a_program_that_trains(url, configure, tmp_path):
    clone = tmp_path / "shardbag"
    run("git", "clone", url, clone)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(host LANGUAGES CXX)
        add_subdirectory(shardbag)
        add_executable(cpp_host {EXAMPLES}/cpp_host.cpp)
        target_link_libraries(cpp_host PRIVATE shardbag::shardbag)""")
    configure(tmp_path, clone / "build", "-DSHARDBAG_PROGRAM=ON", "-DSHARDBAG_INSTALL=ON")
    run("cmake", "--build", clone / "build", CCACHE_BASEDIR=clone)
    assert_example_learns(clone / "build/cpp_host")

    run("cmake", "--install", clone / "build", "--prefix", tmp_path / "prefix")
    shutil.rmtree(clone)
    run(*ON_TWO_RANKS, "prefix/bin/shardbag", "train", "--metrics", "metrics.json", cwd=tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["auc"] > 0.6


def test_pip_installs_a_package_that_runs_the_pytorch_example(url, tmp_path):
    run(ROOT / "tests/hosts/pip-install", sys.executable, f"git+{url}", "--target", tmp_path)
    found = run(
        sys.executable, "-c", "import shardbag; print(shardbag.__file__)", PYTHONPATH=tmp_path
    )
    assert found.startswith(str(tmp_path))
    assert_torch_example_learns(cwd=tmp_path, PYTHONPATH=tmp_path)

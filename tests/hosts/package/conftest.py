import os
import re
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build():
    return Path(os.environ["SHARDBAG_BUILD"])


@pytest.fixture(scope="session")
def cache(build):
    """The main build's CMake cache."""
    return dict(
        re.findall(r"^(\w+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    )

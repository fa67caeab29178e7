import os

import pytest

pytest.register_assert_rewrite("support")


def pytest_configure():
    if "LUA" not in os.environ:
        raise pytest.UsageError(
            "run these tests with `make interop [ARGS=...]`, which points Lua at the build"
        )

import pytest

pytest.register_assert_rewrite("tests.upgrade.rolling", "tests.upgrade.site")

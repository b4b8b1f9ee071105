"""The patterns of options and tables mean what they mean to a shell."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelfix._model.options import matches

pytestmark = pytest.mark.quick


@given(st.text("ab/[*", max_size=4), st.lists(st.text("ab/*?[]!", max_size=4), max_size=3))
def test_a_name_matches_as_fnmatch_says(name, patterns):
    assert matches(name, patterns) == any(fnmatchcase(name, pattern) for pattern in patterns)

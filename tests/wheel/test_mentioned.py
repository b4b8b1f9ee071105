"""The quick reading of Requires-Dist misses nothing that the full one finds."""

from hypothesis import given
from hypothesis import strategies as st

from wheelfix._wheel.metadata import parse_fields
from wheelfix._wheel.names import parse_name
from wheelfix._wheel.requirements import Markers, mentioned

NAME, _ = parse_name("pkg-1.0-cp311-cp311-linux_x86_64.whl")
starts = st.sampled_from(["a", "A.b_c>=1", "a[x]", "a [x, y] (==1)", "a @ file:///and", "a[]"])
clauses = st.sampled_from(['extra == "x"', "extra=='x'", 'extra != "x"', 'extra == ""', 'os_name == "posix"'])
markers = st.recursive(
    clauses, lambda part: st.builds(str.format, st.sampled_from(["{} and {}", "{}or {}", "({} or {})"]), part, part)
)


def metadata_of(line):
    return parse_fields(f"Requires-Dist: {line}\n")


@given(starts, st.none() | markers, st.sampled_from([(), ("x",), None]))
def test_every_requirement_that_applies_is_mentioned(start, marker, extras):
    metadata = metadata_of(f"{start} ; {marker}" if marker else start)
    quick = dict(mentioned(metadata, with_extras=extras != ()))
    for requirement in Markers(NAME, metadata, "x86_64").requirements(metadata, extras):
        assert quick[requirement.name] >= bool(requirement.extras)


def test_what_needs_an_extra_is_left_out_unless_extras_count():
    metadata = metadata_of('pytest; os_name == "posix" and extra == "test"')
    assert list(mentioned(metadata, with_extras=False)) == []
    assert list(mentioned(metadata, with_extras=True)) == [("pytest", False)]

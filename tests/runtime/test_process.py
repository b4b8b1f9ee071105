"""Running another program and waiting for it."""

import os

import pytest

from wheelfix._runtime.process import execute


def shell(script, **options):
    return execute(["/bin/sh", "-c", script], os.environ, **options)


def test_input_and_output_may_be_larger_than_a_pipe():
    text = "line\n" * 400_000
    assert shell("cat; echo end >&2; exit 3", stdin=text.encode(), check=lambda: None) == (3, text, "end\n", False)


def test_a_program_need_not_read_its_input():
    assert shell("exec <&-; echo done", stdin=bytes(1 << 20)) == (0, "done\n", "", False)


def test_a_program_that_runs_out_of_time_is_killed():
    assert shell("exec sleep 600", timeout=0.1) == (-9, "", "", True)


def test_a_daemon_that_holds_the_pipes_is_not_waited_for():
    assert shell("sleep 600 & echo started", new_session=True, timeout=300) == (0, "started\n", "", False)


def test_a_log_has_the_end_of_both_streams_in_order():
    assert shell("printf abc; printf de >&2; printf f", log_bytes=4).stdout == "[the first 2 bytes are left out]\ncdef"


def test_a_check_that_raises_ends_the_program():
    def check():
        raise LookupError

    with pytest.raises(LookupError):
        shell("exec sleep 600", check=check)

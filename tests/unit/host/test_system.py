import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import NOT_FOUND, HostError, System
from support.host_tree import HostTree, ansible_module


def test_absolute_links_and_dots_stay_inside_the_root(host):
    host.write("/etc/hostname", "inside")
    host.link("/absolute", "/etc/hostname")
    host.link("/relative", "../../../../../../etc/hostname")
    assert [host.system.read_text(path) for path in ("/absolute", "/relative")] == ["inside", "inside"]


def test_no_path_resolves_outside_the_root(tmp_path):
    host = HostTree(tmp_path)
    host.link("/up", "../..")
    host.link("/etc/top", "/")
    host.link("/loop", "loop")

    @given(st.lists(st.sampled_from(["..", ".", "up", "etc", "top", "loop", ""]), max_size=8))
    def check(parts):
        assert os.path.realpath(host.system.path("/" + "/".join(parts))).startswith(str(tmp_path))

    check()


def test_a_pipe_and_a_link_loop_count_as_missing(host):
    os.mkfifo(host.at("/pipe"))
    host.link("/loop", "loop")
    assert host.system.read_text("/pipe") is None
    assert host.system.read_text("/loop") is None


def test_a_file_is_read_whole_or_not_at_all(host):
    host.write("/file", "12345")
    assert host.system.read_text("/file", 5) == "12345"
    with pytest.raises(HostError, match="/file is larger than the limit of 4 bytes"):
        host.system.read_text("/file", 4)


def test_a_tail_starts_at_a_whole_line(host):
    host.write("/log", "first\nsecond\nthird\n")
    assert host.system.read_tail("/log", 9) == "third\n"


def test_a_write_keeps_the_mode_and_the_link(host):
    host.write("/real", "old")
    host.at("/real").chmod(0o600)
    host.link("/etc/config", "/real")
    host.system.write_atomic("/etc/config", "new")
    assert host.at("/etc/config").is_symlink()
    assert (host.at("/real").read_text(), host.at("/real").stat().st_mode & 0o777) == ("new", 0o600)


def test_a_failed_write_leaves_nothing_behind(host):
    before = host.contents()
    with pytest.raises(HostError, match="Cannot write /etc/apt"):
        host.system.write_atomic("/etc/apt", "text")
    assert host.contents() == before


def test_nothing_runs_under_another_root(host):
    with pytest.raises(HostError, match="from its files only"):
        System(ansible_module(), str(host.root)).run(["true"])


def test_commands_get_the_c_locale_and_their_arguments_unexpanded(monkeypatch):
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    assert System(ansible_module()).check(["sh", "-c", 'echo "$LC_ALL $0"', "$HOME"]) == "C $HOME\n"


def test_a_missing_program_is_a_result():
    assert System(ansible_module()).run(["no-such-program"]).rc == NOT_FOUND


def test_a_command_is_cut_off_although_a_survivor_holds_its_output_open():
    result = System(ansible_module()).run(["sh", "-c", "sleep 5 & wait"], timeout=0.2)
    assert result.timed_out
    assert "no answer within 0.2 seconds" in result.stderr

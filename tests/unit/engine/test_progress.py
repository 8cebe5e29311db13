import re
import threading

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible import progress


def test_a_step_that_lasts_is_repeated_until_it_ends(monkeypatch):
    lines, repeated = [], threading.Event()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(
        progress.Display, "display", lambda _self, line: (lines.append(line), "pod (" in line and repeated.set())
    )
    threads = threading.active_count()
    with progress.signs_of_life(progress.step_of("gpu-1", "a.role : Prove the GPUs"), at_once=True):
        progress.announce("gpu-1: waiting for its driver pod")
        assert repeated.wait(30)
    assert re.fullmatch(r"\d\d:\d\d:\d\d gpu-1: prove the GPUs", lines[0])
    assert lines[-1].endswith("gpu-1: waiting for its driver pod (for 0 min now)")
    assert threading.active_count() == threads

"""A reset that the real containerd refused goes through once the user has done as the remedy says."""

from integration.runtime import test_real_containerd as real

from support.runtime_layouts import LAYOUTS, ROOT
from support.runtime_node import problem_ids

boot, containerd = real.boot, real.containerd


def test_a_reset_goes_through_once_the_cause_is_corrected(boot):
    node = boot(LAYOUTS["drop-in-2"].before())
    good = node.save()[ROOT]
    node.write({ROOT: f'oom_score = "low"\n{good}'})
    assert problem_ids(node.run("absent")) == ["runtime-config-rejected"]

    node.write({ROOT: good})
    programs = iter(["/bin/false", node.system.containerd, node.system.containerd])
    node.system.before_restart = lambda: setattr(node.system, "containerd", next(programs))
    assert problem_ids(node.run("absent", timeout=3)) == ["runtime-change-failed"]

    assert problem_ids(node.run("absent")) == []
    assert real.running_default(node) == "runc"

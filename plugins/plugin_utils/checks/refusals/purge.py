# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the rehearsal on the node found."""

from __future__ import annotations

from collections.abc import Iterator

from ...cluster.plan import RESUME, NodePlan
from ...model.finding import DRIVER, INFO, WARNING, Finding
from ...model.lookup import name_of
from ..catalogue import declare
from ..problems import DPKG_BROKEN, from_problem
from .supply import JETSON

LEFT_ALONE = declare(
    "packages-left-alone",
    "Packages that look like NVIDIA's, but belong to no family that we know, stay installed.",
    "Nothing, unless you want them gone too.",
    INFO,
    DRIVER,
)


def check(step: NodePlan) -> Iterator[Finding]:
    host, node = step.host, name_of(step.host)
    for problem in (*host.rehearsal.problems, *host.facts.runtime.problems):
        if problem.id == JETSON.id and host.facts.platform == "jetson":
            continue  # refused already
        # An interrupted purge leaves dpkg like that, and going on is what mends it.
        ours = step.action == RESUME and problem.id == DPKG_BROKEN.id
        yield from_problem(node, problem, WARNING if ours else "")
    names = host.rehearsal.left_alone
    if names:
        yield LEFT_ALONE(node, "", [", ".join(names[start : start + 10]) for start in range(0, len(names), 10)])

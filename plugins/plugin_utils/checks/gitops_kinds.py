# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The findings of a delivery through Git."""

from __future__ import annotations

from ..model.finding import INFO, OPERATOR
from .catalogue import declare

COMMIT = declare(
    "gitops-commit",
    "A GitOps controller owns what the run changes, so the change takes a commit of yours.",
    "Make it only when the confirmed run asks for it, and writes its files. By then the nodes are held.",
    INFO,
    OPERATOR,
)
PENDING = declare(
    "gitops-pending",
    "The owner hasn't deployed a commit that the run needs. No further node was taken out.",
    "Make the commit, let the owner sync and prune, and run the same command again. With gpu_gitops_timeout, it waits.",
    layer=OPERATOR,
)
REVERTED = declare(
    "gitops-reverted",
    "The owner has taken back a change that the run rests on. The nodes that wait are still held.",
    "Commit the change again, if it was in Git, and run the same command. "
    "Or go back: with `rollback`, or the earlier version or values.",
    layer=OPERATOR,
)

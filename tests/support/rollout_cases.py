"""Clusters that the operator serves, and changes to them, for the planners of a rollout."""

from dataclasses import replace

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.cluster.plan import Choices
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.chart import Chart
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.releases import Release
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.values import merge
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.operator_change.checks import (
    check_rollout,
    check_version_is_used,
    check_without_our_driver,
    unmet,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.operator_change.steps import (
    NOT_IN_RUN,
    Scope,
    node_plan,
    plan_steps,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.change import Change
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.driver_groups import (
    GROUP_MODE,
    GroupPlan,
    driver_object,
)
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.drivers import Operands
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.release import ReleasePlan
from support import builders as build
from support.guards import with_guards

OLD, NEW = build.DRIVER, "580.126.20"
NAME = "gpu-operator"
INSTALLED = Release(NAME, NAME, chart_version="v26.3.3", values={"driver": {"version": OLD}})


def served(*nodes, **changes):
    return build.operator_cluster(*nodes, **{"releases": {(NAME, NAME): INSTALLED}, **changes})


def spec(kind, **changes):
    return {"nodeSelector": {"type": kind}, "version": OLD, **changes}


def grouped(**kinds):
    """One group for each kind of node: grouped(a=["gpu-1"])."""
    nodes, pods, daemonsets = [], [], []
    for kind, names in kinds.items():
        owner = {"ownerReferences": [{"kind": "NVIDIADriver", "name": kind}]}
        daemonsets.append(build.daemonset(f"driver-{kind}", "nvidia-driver-ctr", metadata=owner))
        nodes += [build.operator_node(name, {"type": kind}) for name in names]
        for name in names:
            pods += build.operand_pods(name, driver=build.operand_pod("driver", name, owner_name=f"driver-{kind}"))
    return served(
        *nodes,
        operands=pods,
        daemonsets=tuple(daemonsets),
        drivers=tuple(driver_object(kind, spec(kind)) for kind in kinds),
        policy=build.policy(driver__useNvidiaDriverCRD=True),
        releases={(NAME, NAME): replace(INSTALLED, values=merge(INSTALLED.values, GROUP_MODE))},
    )


def release(cluster, values=None, chart="v26.3.3", groups=None):
    installed = cluster.operator_release
    running = installed.values if installed else {}
    plan = GroupPlan(groups or {}, {driver["metadata"]["name"]: driver for driver in cluster.drivers})
    wanted = merge(running, values or {}, GROUP_MODE if groups else {})
    return ReleasePlan(NAME, NAME, Chart("", NAME, chart, build.values(), ""), wanted, installed, running, groups=plan)


def change(cluster, values=None, labels=None, only=None, **options):
    return Change(NAME, release(cluster, values, **options), labels=labels or {}, only=only)


def steps(cluster, wanted, scope=None, revisions=None):
    operands = replace(Operands.of(cluster.daemonsets), revisions=revisions or {})
    return plan_steps(cluster, operands, wanted, scope or Scope())


def found(cluster, wanted, scope=None, severity="error", version=""):
    todo = steps(cluster, wanted, scope)
    scope = scope or Scope()
    plans = [node_plan(step, cluster, scope) for step in todo if step.reason != NOT_IN_RUN]
    own = [
        *check_rollout(wanted, cluster, todo, scope),
        *check_without_our_driver(todo),
        *(found for step in todo for found in unmet(step)),
    ]
    own += check_version_is_used(version, wanted, cluster)
    findings = with_guards("install", plans, cluster, own, Choices(skip_nodes=tuple(scope.set_aside)))
    return {finding.id for finding in findings if finding.severity == severity}

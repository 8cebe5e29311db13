"""The whole planner of `migrate`, from a user's variables and a real chart folder, on a built-up cluster."""

import functools
from dataclasses import replace
from unittest import mock

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible import options as shared
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible.cluster_action import documented_options
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.engine import start
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube import chart as chart_module
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operations.migrate import planner
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.settings import OperatorSettings
from support import builders as b

VERSION = "580.126.20"
# A variable, and the option of gpu_operator_plan that the role gives it as.
OPTIONS = {
    "gpu_checks": "checks",
    "gpu_driver_owner": "operator__driver_owner",
    "gpu_driver_version": "operator__driver_version",
    "gpu_driver_groups": "operator__driver_groups",
    "gpu_operator_chart": "operator__chart",
    "gpu_operator_chart_version": "operator__chart_version",
    "gpu_operator_driver_repository": "operator__driver_repository",
    "gpu_operator_rdma": "operator__rdma",
    "gpu_skip_nodes": "pace__skip_nodes",
    "gpu_delete_bare_pods": "pace__delete_bare_pods",
    "gpu_delete_emptydir_data": "pace__delete_emptydir_data",
    "gpu_allow_host_processes": "consent__host_processes",
    "gpu_allow_control_plane": "consent__control_plane",
    "gpu_allow_controller_node": "consent__controller_node",
    "gpu_waive": "consent__waive",
}
read_chart = functools.cache(chart_module.read_chart)
_validator = functools.cache(lambda: ArgumentSpecValidator(documented_options("gpu_operator_plan")))


class StoredObjects:
    """What the planner reads beside the survey of the cluster: ConfigMaps, and the chart's CRDs."""

    def __init__(self, config_maps, chart):
        self._config_maps, self._chart = config_maps, chart

    def find(self, path):
        *_, namespace, kind, name = path.split("/")
        if kind == "customresourcedefinitions":
            return _crds(self._chart)[name]
        data = self._config_maps.get(f"{namespace}/{name}")
        return None if data is None else {"data": data}

    def path_of(self, _body):
        return ""

    def items(self, _path, **_query):
        return ()


@functools.cache
def _crds(chart):
    return {crd["metadata"]["name"]: crd for crd in read_chart(chart).parsed_crds()}


def plan_migration(
    charts, version, hosts=None, cluster=None, values=None, config_maps=None, missing_rights=(), controller="", **given
):
    """`values` is gpu_operator_values with __ between the keys, and `...` for one that is taken out again."""
    chart = charts[given.get("gpu_operator_chart_version") or version]
    variables = {"gpu_driver_version": VERSION, **given, "gpu_operator_chart": given.get("gpu_operator_chart") or chart}
    tree = b.changed({}, **{name: value for name, value in (values or {}).items() if value is not ...})
    arguments = {OPTIONS[name]: str(value) if value is chart else value for name, value in variables.items()}
    checked = _validator().validate(b.changed({"hosts": []}, operator__values=tree, **arguments))
    assert not checked.error_messages
    options = checked.validated_parameters
    settings = OperatorSettings.from_options(options["operator"])
    cluster, hosts = cluster or b.cluster(), hosts or [b.host()]
    releases = {key: replace(found, chart_version=version) for key, found in cluster.releases.items()}
    with (
        mock.patch.object(chart_module, "read_chart", read_chart),
        mock.patch.object(start, "read_cluster", lambda _: replace(cluster, releases=releases)),
        mock.patch.multiple(
            planner,
            missing_rights=lambda _: missing_rights,
            controller_boot_id=lambda: controller,
            rehearse_release=mock.DEFAULT,
        ),
    ):
        return planner.Planner(
            api=StoredObjects(config_maps or {}, chart),
            helm=None,
            settings=settings,
            choices=shared.choices(options["pace"], options["consent"], settings.driver_owner),
            plugin_chart="",
            cache=None,
            inventory={host.name for host in hosts},
        ).migration(hosts, options["checks"])

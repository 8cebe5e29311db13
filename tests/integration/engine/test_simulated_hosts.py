"""The playbooks that change hosts, on simulated hosts and a real control plane."""

import pytest

from support.observer import Observer
from support.simulated_cluster import SimulatedCluster
from support.simulated_host import CONFIG

VERSION = "580.126.20"


@pytest.mark.parametrize(("nodes", "limit"), [(2, 1), pytest.param(200, 20, marks=pytest.mark.slow)])
def test_a_fleet_is_migrated_and_rolled_back(tmp_path, nodes, limit):
    with SimulatedCluster(tmp_path, nodes, hosts="standalone") as cluster:
        hosts = list(map(cluster.host, cluster.names))
        start = [(host.state, host.path(CONFIG).read_text()) for host in hosts]
        settings = {"gpu_confirm": True, "gpu_driver_version": VERSION, "gpu_max_unavailable": limit}

        with Observer(cluster) as seen:
            cluster.play("migrate", **settings)
            assert cluster.versions() == [VERSION] * nodes
            assert not any(host.state.loaded or host.has_toolkit for host in hosts)
            cluster.play("rollback", **settings)

        seen.assert_safe(limit)
        assert [(host.state, host.path(CONFIG).read_text()) for host in hosts] == start
        assert cluster.serving() == cluster.names
        assert all(cordoned for host in hosts for _step, cordoned in host.steps)

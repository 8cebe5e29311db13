"""What is on the hosts and in the cluster when the lab has started."""

from dataclasses import dataclass, field, replace

import yaml

from lab import packages
from lab.images import DRIVER_VERSIONS, REPOSITORY
from lab.machine import DEBIAN_12, DEBIAN_13

L40S = {"model": "NVIDIA L40S", "device": "0x26b9", "memory": 46068, "compute": "8.9", "mig_capable": False}
H100 = {"model": "NVIDIA H100 PCIe", "device": "0x2331", "memory": 81559, "compute": "9.0", "mig_capable": True}
H100_SXM = {**H100, "model": "NVIDIA H100 80GB HBM3", "device": "0x2330", "nvswitches": 4}
DRIVER, TOOLKIT = "nvidia-driver-570", "nvidia-container-toolkit"
RUNFILE = f"/root/NVIDIA-Linux-x86_64-{packages.HOST_DRIVER}.run"


@dataclass(frozen=True)
class Scenario:
    """Start a variant with lab.up(dataclasses.replace(SCENARIOS[name], ...))."""

    suite: str = DEBIAN_13
    cdi: bool = False  # whether the hosts' containerd has it switched on
    gpu: dict = field(default_factory=lambda: L40S)
    packages: tuple = (DRIVER, TOOLKIT)
    debian_driver: bool = False
    files: dict = field(default_factory=dict)  # added to every host
    setup: str = ""  # shell code, run in the hosts' root before their first boot
    labels: dict = field(default_factory=lambda: {"nvidia.com/gpu.present": "true"})
    first_node_labels: dict = field(default_factory=dict)
    plugin: str | None = "helm"  # or "static"
    plugin_values: dict = field(default_factory=dict)
    nfd: bool = False  # a release of its own
    operator_values: dict | None = None
    operator_version: str = "v26.3.3"
    operator_release: str = "gpu-operator"
    afterwards: str = ""  # shell code, run on every node once it serves
    variables: dict = field(default_factory=dict)  # added to the inventory

    @property
    def hardware(self):
        return {"gpus": 4, "nvswitches": 0, **self.gpu}


def _time_slicing(replicas):
    resources = [{"name": "nvidia.com/gpu", "replicas": replicas}]
    return yaml.safe_dump({"version": "v1", "sharing": {"timeSlicing": {"resources": resources}}})


MIG_LAYOUT = """[Unit]
Description=Split the first GPU
ConditionPathExists=/usr/bin/nvidia-smi
Before=kubelet.service

[Service]
Type=oneshot
ExecStart=/usr/bin/nvidia-smi -i 0 -mig 1
ExecStart=/usr/bin/nvidia-smi mig -i 0 -cgi 3g.40gb,1g.10gb,1g.10gb -C

[Install]
WantedBy=multi-user.target
"""
OPERATOR = Scenario(
    packages=(),
    files={"etc/modprobe.d/blacklist-nouveau.conf": packages.BLOCK_NOUVEAU},
    labels={},
    plugin=None,
    operator_values={"driver": {"repository": REPOSITORY, "version": DRIVER_VERSIONS[0]}},
)
OVER_HOST_DRIVER = Scenario(
    labels={},
    plugin=None,
    nfd=True,
    operator_version="v25.3.0",
    operator_release="gpu-operator-1712345678",
    operator_values={
        **{part: {"enabled": False} for part in ("driver", "toolkit", "nfd", "cdi")},
        "mig": {"strategy": "mixed"},
        "daemonsets": {"tolerations": [{"key": key, "operator": "Exists"} for key in ("nvidia.com/gpu", "dedicated")]},
    },
)
SCENARIOS = {
    "standalone": Scenario(),
    "containerd-1.6": Scenario(suite=DEBIAN_12),
    "debian": Scenario(
        suite=DEBIAN_12,
        packages=(TOOLKIT,),
        debian_driver=True,
        files={"etc/dpkg/dpkg.cfg.d/lab": "post-invoke=/usr/local/sbin/lab-kernel follow-debian-packages\n"},
    ),
    "operator": OPERATOR,
    "clean": replace(OPERATOR, operator_values=None),
    "blank": replace(OPERATOR, files={}, operator_values=None),
    "bare": Scenario(packages=(DRIVER,), labels={}, plugin=None),
    "static-manifest": Scenario(labels={}, plugin="static"),
    "runtime-class": Scenario(
        setup="sed -i '/default_runtime_name/s/nvidia/runc/' /etc/containerd/config.toml",
        plugin_values={"runtimeClassName": "nvidia"},
    ),
    "time-slicing": Scenario(
        labels={},
        first_node_labels={"nvidia.com/device-plugin.config": "four-way"},
        plugin_values={
            "gfd": {"enabled": True},
            "config": {"map": {"default": _time_slicing(2), "four-way": _time_slicing(4)}},
        },
    ),
    "mig-mixed": Scenario(
        gpu=H100,
        files={"etc/systemd/system/mig-layout.service": MIG_LAYOUT},
        setup="systemctl enable mig-layout",
        plugin_values={"migStrategy": "mixed"},
    ),
    "operator-host-driver": OVER_HOST_DRIVER,
    "operator-host-driver-cdi": replace(
        OVER_HOST_DRIVER,
        operator_version="v26.3.3",
        cdi=True,
        operator_values={key: value for key, value in OVER_HOST_DRIVER.operator_values.items() if key != "cdi"},
    ),
    "keep-driver": Scenario(variables={"gpu_driver_owner": "host"}),
    "sxm": Scenario(
        gpu=H100_SXM,
        packages=(DRIVER, TOOLKIT, "nvidia-fabricmanager-570", "libnvidia-nscq-570"),
        files={"etc/modprobe.d/nvidia-options.conf": "options nvidia NVreg_RestrictProfilingToAdminUsers=0\n"},
    ),
    "rdma": Scenario(
        gpu={**L40S, "infiniband": True},
        files={"etc/modules-load.d/rdma.conf": "mlx5_core\nnvidia_peermem\n"},
    ),
    "runfile": Scenario(
        packages=(TOOLKIT,),
        files={RUNFILE: f'#!/bin/sh\nexec /usr/local/sbin/lab-runfile {packages.HOST_DRIVER} "$@"\n'},
        setup=f"sh {RUNFILE} --silent",
    ),
    "competing": replace(OPERATOR, afterwards=f"apt-get install --yes {DRIVER} {TOOLKIT}"),
}

"""Runtime layouts, each before and after a reset.

In a file, a line that starts with `-` goes with the reset, and one with `+` comes with it. The path's own sign says
that the whole file goes.
"""

from dataclasses import dataclass

from support.runtime_node import TOOLKIT

SECRET = "s3cr3t-of-the-registry"
ROOT = "/etc/containerd/config.toml"
DROP_IN = "/etc/containerd/conf.d/99-nvidia.toml"
DAEMON = "/etc/docker/daemon.json"
OPERATOR = "/usr/local/nvidia/toolkit/nvidia-container-runtime"
WANTS = "/etc/systemd/system/multi-user.target.wants"
KUBELET = "/var/lib/kubelet/kubeadm-flags.env"
K3S = "/var/lib/rancher/k3s/agent/etc/containerd"
CRI = {
    1: "plugins.cri",
    2: 'plugins."io.containerd.grpc.v1.cri"',
    3: "plugins.'io.containerd.cri.v1.runtime'",
    4: "plugins.'io.containerd.cri.v1.runtime'",
}


@dataclass(frozen=True)
class Layout:
    marked: dict
    name: str = "containerd"
    distribution: str = "generic"

    def before(self):
        return {path.lstrip("-"): _without(text, "+") for path, text in self.marked.items()}

    def after(self):
        return {path: _without(text, "-") for path, text in self.marked.items() if path[0] != "-"}


def _without(text, sign):
    return "".join(line[line[0] in "+-" :] for line in text.splitlines(keepends=True) if line[0] != sign)


def kubelet(socket):
    return {KUBELET: f'KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix://{socket} --v=2"\n'}


def handler(version, name, binary=None, sign="", systemd="true"):
    at = f"{CRI[version]}.containerd.runtimes.{name}"
    lines = [f"[{at}]", '  runtime_type = "io.containerd.runc.v2"', f"[{at}.options]"]
    lines += [f'  BinaryName = "{binary}"'] * bool(binary) + [f"  SystemdCgroup = {systemd}"]
    return "".join(f"{sign}{line}\n" for line in lines)


def default(version, name, then=None):
    line = '{}  default_runtime_name = "{}"  # for the GPUs\n'
    change = line.format("-", name) + line.format("+", then) if then else line.format("", name)
    return f"[{CRI[version]}.containerd]\n{change}"


def registry(version):
    return f'# Our registry\n[{CRI[version]}.registry.configs."r.example".auth]\n  password = "{SECRET}"\n'


def single(version):
    return (
        "# Keep me\n"
        + f"version = {version}\n" * (version > 1)
        + default(version, "nvidia", "runc")
        + handler(version, "nvidia", TOOLKIT, "-")
        + registry(version)
        + handler(version, "runc")
    )


def importing(version, pattern="/etc/containerd/conf.d/*.toml", name="runc"):
    return f'version = {version}\nimports = ["{pattern}"]\n' + default(version, name) + handler(version, name)


def drop_in(version, binary=TOOLKIT):
    return f"version = {version}\n" + default(version, "nvidia") + handler(version, "nvidia", binary)


DOCKER = f"""{{
    "data-root": "/srv/docker",
-    "default-runtime": "nvidia",
-    "runtimes": {{"nvidia": {{"args": [], "path": "nvidia-container-runtime"}}}},
    "http-proxy": "http://me:{SECRET}@proxy.example"
}}
"""
OVERRIDE = f"""[Service]
# --default-runtime=nvidia is for the GPU jobs
ExecStart=
-ExecStart=/usr/bin/dockerd --add-runtime=nvidia={TOOLKIT} --default-runtime nvidia --http-proxy=http://me:{SECRET}@p
+ExecStart=/usr/bin/dockerd --http-proxy=http://me:{SECRET}@p
"""
CDI = "cdiVersion: 0.5.0\nkind: {}/gpu\ncontainerEdits:\n  mounts:\n  - hostPath: /usr/lib/libcuda.so.535.1\n"
HOOK = '{{"version": "1.0.0", "hook": {{"path": "{}/nvidia-container-runtime-hook"}}, "stages": ["prestart"]}}'
CRIO = f'[crio.runtime]\ndefault_runtime = "nvidia"\n[crio.runtime.runtimes.nvidia]\nruntime_path = "{TOOLKIT}"\n'
K3S_BASE = {f"{WANTS}/k3s-agent.service": "", f"{K3S}/config.toml": drop_in(3)}
MICROK8S = "/var/snap/microk8s/current/args"

LAYOUTS = {
    **{f"containerd-{version}": Layout({ROOT: single(version)}) for version in CRI},
    **{f"drop-in-{v}": Layout({ROOT: importing(v), f"-{DROP_IN}": drop_in(v)}) for v in (2, 3, 4)},
    "relative-import": Layout(
        {ROOT: importing(2, "config.d/*.toml"), "-/etc/containerd/config.d/99-nvidia.toml": drop_in(2)}
    ),
    "imported-by-name": Layout(
        {
            ROOT: importing(2, DROP_IN),
            DROP_IN: "version = 2\n"
            + default(2, "nvidia", "runc")
            + handler(2, "nvidia", TOOLKIT, "-")
            + "+\n"
            + handler(2, "runc", sign="+").replace("+  ", "+").replace("\n+[", "\n+\n+["),
        }
    ),
    "import-cycle": Layout({ROOT: single(2).replace("version = 2\n", f'version = 2\nimports = ["{ROOT}"]\n')}),
    "drop-in-with-all-settings": Layout({ROOT: importing(2), DROP_IN: single(2)}),
    "crun-was-the-default": Layout(
        {
            ROOT: importing(2, name="crun") + handler(2, "runc"),
            DROP_IN: single(2).replace('"runc"', '"crun"') + handler(2, "crun", "/bin/true"),
        }
    ),
    "other-names": Layout(
        {
            ROOT: "version = 2\n"
            + default(2, "gpu", "runc")
            + handler(2, "runc")
            + handler(2, "gpu", "nvidia-container-runtime", "-")
            + handler(2, "nvidia-kata", "/opt/kata/bin/kata")
            + handler(2, '"nvidia-cdi"', f"{TOOLKIT}.cdi", "-")
        }
    ),
    "runc-points-at-nvidia": Layout(
        {ROOT: "version = 2\n" + handler(2, "runc", TOOLKIT).replace("  BinaryName", "-  BinaryName")}
    ),
    "v1-linux-runtime": Layout(
        {ROOT: '[plugins.linux]\n  shim = "containerd-shim"\n-  runtime = "nvidia-container-runtime"\n'}
    ),
    "moved-config": Layout(
        {
            "/etc/systemd/system/containerd.service": "ExecStart=/usr/bin/containerd --config /opt/c.toml\n",
            "/opt/c.toml": single(2),
            ROOT: drop_in(2),
        }
    ),
    "k3s": Layout(
        {
            **K3S_BASE,
            ROOT: drop_in(2),  # of a second containerd, which the kubelet doesn't use
            "/etc/rancher/k3s/config.yaml": f"token: {SECRET}\n-default-runtime: nvidia\n# Keep me\n",
        },
        distribution="k3s",
    ),
    "k3s-flag": Layout(
        {
            **K3S_BASE,
            "/etc/systemd/system/k3s-agent.service": "ExecStart=/usr/local/bin/k3s \\\n    agent \\\n"
            "-\t'--default-runtime' \\\n-\t'nvidia' \\\n\t'--debug' \\\n\n",
        },
        distribution="k3s",
    ),
    "k3s-extended-template": Layout(
        {
            **K3S_BASE,
            "/etc/rancher/k3s/config.yaml.d/gpu.yaml": '-default-runtime: "gpu"\n',
            f"{K3S}/config-v3.toml.tmpl": '{{ template "base" . }}\n\n'
            + handler(3, "'gpu'", TOOLKIT, "-")
            + registry(3),
        },
        distribution="k3s",
    ),
    "rke2-full-template-moved-data": Layout(
        {
            f"{WANTS}/rke2-server.service": "",
            "/etc/rancher/rke2/config.yaml": "data-dir: /srv/rke2\n",
            "/srv/rke2/agent/etc/containerd/config.toml": drop_in(2),
            "/srv/rke2/agent/etc/containerd/config.toml.tmpl": "version = 2\n"
            + default(2, "nvidia", "runc")
            + '  snapshotter = "{{ .NodeConfig.AgentConfig.Snapshotter }}"\n'
            + handler(2, "runc", systemd="{{ .SystemdCgroup }}")
            + "{{- if .NodeConfig.AgentConfig.Snapshotter }}\n"
            + handler(2, "nvidia", TOOLKIT, "-")
            + "{{- end }}\n",
        },
        distribution="rke2",
    ),
    "microk8s": Layout(
        {
            f"{WANTS}/snap.microk8s.daemon-containerd.service": "",
            f"{MICROK8S}/containerd.toml": "version = 2\n" + default(2, "nvidia-container-runtime"),
            f"{MICROK8S}/containerd-template.toml": "version = 2\n"
            + default(2, "${RUNTIME}", "runc")
            + handler(2, "runc")
            + handler(2, "nvidia-container-runtime", "nvidia-container-runtime", "-"),
        },
        distribution="microk8s",
    ),
    "k0s": Layout(
        {
            f"{WANTS}/k0sworker.service": "",
            "/etc/k0s/containerd.toml": '# k0s_managed=true\nversion = 2\nimports = ["/run/k0s/containerd-cri.toml"]\n',
            "/run/k0s/containerd-cri.toml": drop_in(2),
            "-/etc/k0s/containerd.d/nvidia.toml": drop_in(2),
        },
        distribution="k0s",
    ),
    "cri-o": Layout(
        {
            **kubelet("/var/run/crio/crio.sock"),
            "/etc/crio/crio.conf.d/10-crun.conf": '[crio.runtime]\ndefault_runtime = "crun"\n',
            "-/etc/crio/crio.conf.d/99-nvidia.toml": CRIO,
            "-/usr/share/containers/oci/hooks.d/oci-nvidia-hook.json": HOOK.format("/usr/bin"),
            "/etc/containers/oci/hooks.d/other.json": '{"hook": {"path": "/usr/bin/other"}}',
        },
        name="cri-o",
    ),
    "cri-o-main-file": Layout(
        {"/etc/crio/crio.conf": CRIO.replace("\n", "\n-").replace("\n", '\nconmon_cgroup = "pod"\n', 1)},
        name="cri-o",
    ),
    "docker-beside": Layout({ROOT: single(2), DAEMON: DOCKER}),
    "docker-under": Layout(
        {**kubelet("/var/run/cri-dockerd.sock"), ROOT: 'disabled_plugins = ["cri"]\n', DAEMON: DOCKER}, name="docker"
    ),
    "docker-override": Layout(
        {**kubelet("/run/cri-dockerd.sock"), "/etc/systemd/system/docker.service.d/override.conf": OVERRIDE},
        name="docker",
    ),
    "cdi": Layout(
        {
            ROOT: single(3),
            "-/etc/cdi/nvidia.yaml": CDI.format("nvidia.com"),
            "-/var/run/cdi/nvidia.json": '{"cdiVersion":"0.5.0","kind":"nvidia.com/gpu"}',
            "/var/run/cdi/management.yaml": CDI.format("management.nvidia.com"),
            "/etc/cdi/other.yaml": CDI.format("example.com"),
        }
    ),
}

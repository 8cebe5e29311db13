"""The stand-in packages, under Ubuntu's and NVIDIA's names."""

import os

from lab.debs import Deb, Link
from lab.guest import FABRIC, LIBRARIES, launcher, runtime_script
from lab.guest.modules import module_file

KERNEL = os.uname().release
HOST_DRIVER = "570.172.08"
SECURITY_DRIVER = "570.195.03"
OTHER_DRIVERS = ("575.57.08", "580.105.08", "580.126.20")
BLOCK_NOUVEAU = "blacklist nouveau\nblacklist lbm-nouveau\nalias nouveau off\nalias lbm-nouveau off\n"
REBUILD_INITRAMFS = "if command -v update-initramfs >/dev/null; then update-initramfs -u; fi"


def _service(name, command, before=""):
    """The files and maintainer scripts of a daemon, as keyword arguments of Deb."""
    unit = (
        f"[Unit]\nBefore=kubelet.service\n\n[Service]\n{before}ExecStart={command}\n\n"
        "[Install]\nWantedBy=multi-user.target\n"
    )
    booted = "[ ! -d /run/systemd/system ] ||"
    return {
        "files": {f"/lib/systemd/system/{name}.service": unit, command: "#!/bin/sh\nexec sleep infinity\n"},
        "scripts": {
            "postinst": f"systemctl --no-reload enable {name}\n{booted} systemctl start {name} || true",
            "prerm": f'[ "$1" = remove ] || exit 0\n{booted} systemctl stop {name}\n'
            f"systemctl --no-reload disable {name}",
        },
    }


def kernel(release=KERNEL):
    modules = f"/lib/modules/{release}"
    image = {
        f"/boot/vmlinuz-{release}": "stand-in kernel\n",
        f"/boot/config-{release}": "CONFIG_MODULES=y\n",
        **{f"{modules}/modules.{name}": "" for name in ("order", "builtin", "builtin.modinfo")},
        f"{modules}/kernel/drivers/gpu/drm/nouveau/nouveau.ko": module_file("nouveau", "", release),
        f"{modules}/kernel/drivers/infiniband/core/ib_umad.ko": module_file("ib_umad", "", release),
        f"{modules}/kernel/drivers/net/mlx5_core.ko": module_file("mlx5_core", "", release),
    }
    headers = {
        f"/usr/src/linux-headers-{release}/Makefile": "# stand-in headers\n",
        f"{modules}/build": Link(f"/usr/src/linux-headers-{release}"),
    }
    configure = {"postinst": f"depmod {release}\nupdate-initramfs -c -k {release}"}
    return [
        Deb(f"linux-image-{release}", "1.0-1", "kmod, initramfs-tools", image, configure),
        Deb(f"linux-headers-{release}", "1.0-1", "", headers),
    ]


def system():
    initramfs = {
        "/usr/sbin/update-initramfs": launcher("modules", "update_initramfs"),
        "/usr/bin/lsinitramfs": '#!/bin/sh\nexec tar -tf "$1"\n',
    }
    return [*kernel(), Deb("initramfs-tools", "0.142", "", initramfs), Deb("site-tools", "1.0-1")]


def dkms():
    return Deb("dkms", "3.0.10-1", "kmod", {"/usr/sbin/dkms": launcher("modules", "dkms")})


def driver_files(version):
    return {
        "/usr/bin/nvidia-smi": launcher("smi", "main"),
        f"{LIBRARIES}/libnvidia-ml.so.{version}": "stand-in library\n",
        f"{LIBRARIES}/libnvidia-ml.so.1": Link(f"libnvidia-ml.so.{version}"),
    }


def driver(version):
    """Ubuntu's packages of one driver version, and Fabric Manager."""
    branch, release = version.split(".")[0], f"{version}-0ubuntu1"

    def part(stem, needs=(), also="", **content):
        depends = [f"{name}-{branch} (= {release})" for name in needs] + ([also] if also else [])
        one_branch = dict.fromkeys(("Provides", "Conflicts", "Replaces"), f"{stem}-any")
        fields = {"Source": f"nvidia-graphics-drivers-{branch}", **one_branch}
        return Deb(f"{stem}-{branch}", release, ", ".join(depends), fields=fields, **content)

    libraries = driver_files(version)
    smi = {"/usr/bin/nvidia-smi": libraries.pop("/usr/bin/nvidia-smi")}
    source = {f"/usr/src/nvidia-{version}/dkms.conf": f'PACKAGE_NAME="nvidia"\nPACKAGE_VERSION="{version}"\n'}
    build = {
        "postinst": f"dkms install nvidia/{version}\n{REBUILD_INITRAMFS}",
        "prerm": f"dkms remove nvidia/{version} --all",
    }
    common = {
        "files": {"/lib/modprobe.d/nvidia-graphics-drivers.conf": BLOCK_NOUVEAU},
        "scripts": {"postrm": REBUILD_INITRAMFS},
    }
    firmware = f"nvidia-firmware-{branch}-{version}"
    user_space = ["libnvidia-compute", "libnvidia-gl", "libnvidia-decode", "nvidia-utils", "nvidia-compute-utils"]
    check = (
        f"ExecStartPre=/usr/local/sbin/lab-kernel check-fabric {version}\n"
        f"ExecStartPost=/bin/touch {FABRIC}\nExecStopPost=/bin/rm -f {FABRIC}\n"
    )
    return [
        part("nvidia-driver", [*user_space, "nvidia-dkms", "nvidia-kernel-common", "xserver-xorg-video-nvidia"]),
        part("nvidia-headless", ["nvidia-dkms", "libnvidia-compute", "nvidia-compute-utils"]),
        part("nvidia-dkms", ["nvidia-kernel-source", "nvidia-kernel-common"], "dkms", scripts=build),
        part("nvidia-kernel-source", files=source),
        part("nvidia-kernel-common", also=firmware, **common),
        Deb(firmware, release, files={f"/lib/firmware/nvidia/{version}/gsp_ga10x.bin": "stand-in firmware\n"}),
        part("libnvidia-compute", ["nvidia-kernel-common"], files=libraries),
        part("libnvidia-gl", ["libnvidia-compute"]),
        part("libnvidia-decode", ["libnvidia-compute"]),
        part("xserver-xorg-video-nvidia", ["libnvidia-gl"]),
        part("nvidia-utils", ["libnvidia-compute"], files=smi),
        part(
            "nvidia-compute-utils",
            ["libnvidia-compute"],
            **_service("nvidia-persistenced", "/usr/bin/nvidia-persistenced"),
        ),
        part("nvidia-fabricmanager", **_service("nvidia-fabricmanager", "/usr/bin/nv-fabricmanager", check)),
        part("libnvidia-nscq"),
    ]


def toolkit(version="1.17.8"):
    release = f"{version}-1"
    base = {
        "/usr/bin/nvidia-container-runtime": runtime_script("/"),
        "/usr/bin/nvidia-ctk": launcher("toolkit", "ctk", version),
        "/usr/bin/nvidia-cdi-hook": "#!/bin/sh\n",
        "/etc/nvidia-container-runtime/config.toml": '[nvidia-container-runtime]\nmode = "auto"\n',
    }
    cli = {"/usr/bin/nvidia-container-cli": f"#!/bin/sh\necho cli-version: {version}\necho lib-version: {version}\n"}
    return [
        Deb("libnvidia-container1", release),
        Deb("libnvidia-container-tools", release, f"libnvidia-container1 (>= {release})", cli),
        Deb("nvidia-container-toolkit-base", release, "", base),
        Deb(
            "nvidia-container-toolkit",
            release,
            f"nvidia-container-toolkit-base (= {release}), libnvidia-container-tools (>= {release})",
            {"/usr/bin/nvidia-container-runtime-hook": "#!/bin/sh\n"},
        ),
    ]


def base_suite():
    drivers = [deb for version in (HOST_DRIVER, *OTHER_DRIVERS) for deb in driver(version)]
    return [*system(), dkms(), *toolkit(), *drivers]


def security_suite():
    return [*driver(SECURITY_DRIVER), Deb("site-tools", "1.0-2")]

"""What the guest takes from Debian: a root with the older of two kernels, and the newer one's packages."""

import shutil

from lab.downloads import NODE_PACKAGES, base_image, cached
from lab.machine import chroot, run

UPDATES = "srv/security"

# Emulation is slow, and depmod reads every module. So dpkg unpacks only those that the guest needs.
# No package that installs GRUB on a disk is among these: the guest does that itself.
RECIPE = f"""
cat >/etc/dpkg/dpkg.cfg.d/few-modules <<END
path-exclude=*/lib/modules/*/kernel/*.ko*
path-include=*/lib/modules/*/kernel/*/virtio*
path-include=*/lib/modules/*/kernel/*failover*
path-include=*/lib/modules/*/kernel/fs/overlayfs/*
END
mkdir -p /etc/initramfs-tools/conf.d /{UPDATES}/partial
printf 'MODULES=list\\nCOMPRESSLEVEL=1\\nRESUME=none\\nFSTYPE=ext4\\n' >/etc/initramfs-tools/conf.d/small
apt-get purge --yes containerd runc containernetworking-plugins python3-grpcio busybox-static
apt-get update
releases=$(apt-cache pkgnames linux-headers- | sed -n 's/^linux-headers-\\([0-9].*-cloud-amd64\\)$/\\1/p')
set -- $(echo "$releases" | sort -V | tail -n 2)
install='apt-get install --yes --no-install-recommends'
$install dkms initramfs-tools zstd grub2-common grub-pc-bin linux-image-$1 linux-headers-$1
$install --download-only -o Dir::Cache::Archives=/{UPDATES} linux-image-$2 linux-headers-$2
apt-get clean
cd /{UPDATES}; rm -r partial lock
for deb in *.deb; do dpkg-deb --raw-extract $deb tree; dpkg-deb -Znone --build tree $deb; rm -r tree; done
echo $1 $2 >/etc/kernels
"""


def root():
    """It is shared: change only a copy."""

    def build(folder):
        run("cp", "-a", base_image(), folder)
        for name in ("resolv.conf", "hosts"):
            shutil.copy(f"/etc/{name}", folder / "etc" / name)
        chroot(folder, RECIPE)

    return cached("vm-root", (NODE_PACKAGES, RECIPE), build)


def kernels():
    """The older release and the newer one."""
    return (root() / "etc/kernels").read_text().split()

"""A throwaway Debian 13 root with Debian's real kernel, headers, compiler, DKMS, initramfs-tools and dracut.

The driver is a tiny module of our own, under NVIDIA's names.
"""

import contextlib
import shutil

from lab import packages
from lab.debs import ARCH, Deb
from lab.downloads import NODE_PACKAGES, base_image, cached
from lab.machine import chroot, run
from support.apt_host import apt_host

NEWER = f"99.0.0+deb13-cloud-{ARCH}"

# The images hold no storage drivers, which saves most of their time. dracut excludes initramfs-tools, so it waits.
RECIPE = f"""
mkdir -p /etc/initramfs-tools/conf.d /etc/dracut.conf.d /debs/partial
printf 'MODULES=list\\nCOMPRESSLEVEL=1\\n' >/etc/initramfs-tools/conf.d/small
printf 'dracutmodules="base kernel-modules"\\ndrivers=dummy\\ncompress=cat\\n' >/etc/dracut.conf.d/small.conf
apt-get update
install='apt-get install --yes --no-install-recommends'
$install dkms initramfs-tools zstd linux-headers-cloud-{ARCH} linux-image-cloud-{ARCH}
$install --download-only -o Dir::Cache::Archives=/debs dracut
apt-get clean
"""

# The real kernel's headers under a higher version. With no hook run, the kernel has no NVIDIA module yet.
_COPY_KERNEL = """
cp /boot/config-$old /boot/config-$new; cp /boot/vmlinuz-$old /boot/vmlinuz-$new
mkdir /lib/modules/$new; cp /lib/modules/$old/modules.builtin* /lib/modules/$old/modules.order /lib/modules/$new
depmod $new
"""
_COPY_HEADERS = """
cp -a /usr/src/linux-headers-$old /usr/src/linux-headers-$new; cd /usr/src/linux-headers-$new
sed -i "s/$old/$new/" include/generated/utsrelease.h
sed -i "s/VERSION_MAJOR .*/VERSION_MAJOR ${new%%.*}/" include/generated/uapi/linux/version.h
ln -s $PWD /lib/modules/$new/build
"""
_MODULE = """#include <linux/module.h>
#include <linux/version.h>
#if LINUX_VERSION_MAJOR > {last_major}
#error this kernel is too new
#endif
MODULE_LICENSE("GPL");
MODULE_DESCRIPTION("stand-in for tests");
MODULE_VERSION("{version}");
"""


def boot_image():
    def build(folder):
        run("cp", "-a", base_image(), folder)
        for name in ("resolv.conf", "hosts"):
            shutil.copy(f"/etc/{name}", folder / "etc" / name)
        chroot(folder, RECIPE)

    return cached("boot-image", (NODE_PACKAGES, RECIPE), build)


@contextlib.contextmanager
def boot_host():
    with apt_host(boot_image()) as host:
        host.sh("rm /usr/local/sbin/modprobe /usr/local/sbin/rmmod /usr/local/sbin/lsmod")
        yield host


def real_kernel():
    return next(boot_image().glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-")


def add_kernel(host, release=NEWER, headers=True):
    host.sh(f"old={real_kernel()} new={release}\n{_COPY_KERNEL}")
    if headers:
        add_headers(host, release)


def add_headers(host, release=NEWER):
    host.sh(f"old={real_kernel()} new={release}\n{_COPY_HEADERS}")


def make_default(host, release):
    host.write({"/boot/grub/grub.cfg": f"menuentry 'Debian' {{\n linux /boot/vmlinuz-{release}\n}}\n"})


def use_dracut(host):
    host.sh("INITRD=No apt-get install --yes --purge /debs/*.deb initramfs-tools- initramfs-tools-core-")


def source_files(version, last_major):
    """The module's source, which compiles for kernels up to that major version."""
    settings = (
        f"PACKAGE_NAME=nvidia\nPACKAGE_VERSION={version}\nAUTOINSTALL=yes\n"
        "BUILT_MODULE_NAME[0]=nvidia\nDEST_MODULE_LOCATION[0]=/updates/dkms\n"
    )
    code = _MODULE.format(version=version, last_major=last_major)
    files = {"dkms.conf": settings, "Kbuild": "obj-m := nvidia.o\n", "nvidia.c": code}
    return {f"/usr/src/nvidia-{version}/{name}": text for name, text in files.items()}


def driver(version=packages.HOST_DRIVER, last_major=99):
    """Packages whose scripts call DKMS as those from Debian's dh_dkms do."""
    branch, release = version.split(".")[0], f"{version}-1"
    source = source_files(version, last_major)
    settings = {path: source.pop(path) for path in [f"/usr/src/nvidia-{version}/dkms.conf"]}
    scripts = {
        "postinst": f'[ "$1" != configure ] || /usr/lib/dkms/common.postinst nvidia {version} /usr/share/nvidia "" $2',
        "prerm": f'[ -z "$(dkms status -m nvidia -v {version})" ] || dkms remove -m nvidia -v {version} --all',
    }
    return [
        Deb(f"nvidia-kernel-source-{branch}", release, files=source),
        Deb(f"nvidia-dkms-{branch}", release, f"dkms, nvidia-kernel-source-{branch}", settings, scripts),
        Deb(f"nvidia-utils-{branch}", release, files=packages.driver_files(version)),
    ]


def module_version(host, release):
    """What modprobe would load on that kernel; empty if nothing."""
    return host.sh(f"modinfo -k {release} -F version nvidia", check=False).strip()


def initramfs_blacklist(host, release):
    """The modules that the real modprobe finds blacklisted in that kernel's image."""
    image = f"/boot/initrd.img-{release}"
    unpack = f"lsinitrd --unpack {image}" if host.path("/usr/bin/lsinitrd").exists() else f"unmkinitramfs {image} ."
    script = f"cd $(mktemp -d); {unpack}; modprobe -C etc/modprobe.d -C usr/lib/modprobe.d --showconfig"
    return {line.split()[1] for line in host.sh(script).splitlines() if line.startswith("blacklist ")}

"""The guest's disk, built once: the driver on the older kernel, and the newer one in a security suite."""

import shutil
from pathlib import Path

import ansible.module_utils

from lab.debs import Deb, build_repository, index, write_files
from lab.downloads import cached
from lab.machine import DEBIAN_13, LabError, chroot, run
from support.playbooks import ROOT
from vm import debian, driver, qemu

BOOTS = "/var/log/boots"
_SIZE, _START = 4096, 1  # of the disk and its partition, in MiB
_DONE = "GRUB is installed"
# With random addresses, QEMU would translate every program anew each time that it starts.
_QUICK = "norandmaps mitigations=off cryptomgr.notests tsc=reliable nowatchdog init_on_alloc=0 audit=0 quiet"

_UNIT = """[Unit]
Before=ssh.service

[Service]
Type=oneshot
ExecStart=/usr/local/sbin/at-boot

[Install]
WantedBy=multi-user.target
"""
# Each boot notes its kernel, and what GRUB would do next, before anyone can log in and change that.
_AT_BOOT = f"""#!/bin/sh -e
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
default=$(sed -n 's/^ *set default="\\(.*\\)"$/\\1/p' /boot/grub/grub.cfg | tail -n 1)
once=$(grub-editenv list | sed -n 's/^next_entry=//p')
echo "$(uname -r)|$default|$once" >>{BOOTS}
sync
"""
# In the guest, where the only disk is the image.
_INSTALL_GRUB = f"""#!/bin/sh -e
export PATH=/usr/sbin:/usr/bin
mount -t devtmpfs dev /dev
grub-install --target=i386-pc /dev/vda
update-grub
mount -o remount,ro /
echo {_DONE}
systemctl --force --force poweroff
"""
_FILES = {
    "/etc/fstab": "/dev/vda1 / ext4 noatime 0 0\n",
    "/etc/hostname": "guest\n",
    "/etc/hosts": "127.0.0.1 localhost guest\n",
    "/etc/resolv.conf": "",
    "/etc/apt/sources.list": f"deb [trusted=yes] copy:/srv/base ./\ndeb [trusted=yes] copy:/{debian.UPDATES} ./\n",
    "/etc/default/grub": "GRUB_DEFAULT=0\nGRUB_TIMEOUT=0\nGRUB_DISTRIBUTOR=Debian\nGRUB_TERMINAL=console\n"
    'GRUB_DISABLE_LINUX_UUID=true\nGRUB_CMDLINE_LINUX="rw console=ttyS0 net.ifnames=0"\n',
    "/etc/default/grub.d/site.cfg": f'GRUB_CMDLINE_LINUX_DEFAULT="{_QUICK}"\n',
    "/etc/dpkg/dpkg.cfg.d/no-stamps": "path-exclude=/usr/src/linux-headers-*/include/config/[A-Z]*\n",
    "/etc/initramfs-tools/modules": "virtio_blk\nvirtio_net\n",
    "/etc/ssh/sshd_config.d/guest.conf": "UsePAM no\nPasswordAuthentication no\n",
    "/etc/systemd/system/at-boot.service": _UNIT,
    "/usr/lib/python3/dist-packages/bytecode.pth": "import bytecode; bytecode.install()\n",
    "/usr/lib/python3/dist-packages/bytecode.py": Path(__file__).with_name("bytecode.py").read_text(),
    "/usr/local/sbin/at-boot": _AT_BOOT,
    "/usr/local/sbin/install-grub": _INSTALL_GRUB,
}
_SET_UP = """
rm -r /var/lib/apt/lists/*
apt-get update -o Dir::Etc::SourceList=/srv/base.list
apt-get install --yes --no-install-recommends -o Dir::Etc::SourceList=/srv/base.list {packages}
# Ten thousand files would take the guest longer than all the rest of a new kernel.
dpkg --install /{updates}/linux-headers-*-common_*.deb
apt-get clean
apt-mark auto linux-image-{kernel} linux-headers-{kernel}
cd /usr/share/initramfs-tools
rm -f hooks/udev hooks/fsck hooks/keymap hooks/resume hooks/thermal hooks/dmsetup scripts/*/udev scripts/*/resume
update-initramfs -u -k all
find /sources -name '*.py' -exec python3 -m bytecode {{}} +
rm -r /sources
systemctl enable at-boot
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer unattended-upgrades \
    getty.target systemd-logind ldconfig systemd-udevd systemd-udev-trigger systemd-udevd-control.socket \
    systemd-udevd-kernel.socket systemd-udev-load-credentials modprobe@ sys-kernel-debug.mount \
    sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount dev-hugepages.mount \
    dev-mqueue.mount systemd-journal-flush systemd-journal-catalog-update systemd-hwdb-update systemd-sysusers \
    systemd-tmpfiles-setup-dev systemd-tmpfiles-setup-dev-early kmod-static-nodes systemd-random-seed \
    systemd-binfmt e2scrub_reap proc-sys-fs-binfmt_misc.automount
mkdir -p /etc/systemd/system-generators
cd /usr/lib/systemd/system-generators
for generator in *; do ln -s /dev/null /etc/systemd/system-generators/$generator; done
systemd-machine-id-setup
rm /etc/ssh/ssh_host_*
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
"""


def image():
    """A folder with disk.raw, which is changed only through an overlay, and the key and known_hosts for SSH."""
    qemu.install_tools()

    def build(folder):
        folder.mkdir(mode=0o700)
        root = folder / "root"
        run("cp", "-a", debian.root(), root)
        _set_up(root)
        _exchange_keys(root, folder)
        _make_disk(root, folder / "disk.raw")
        _install_grub(root, folder / "disk.raw")
        shutil.rmtree(root)

    return cached("vm-disk", (debian.root().name, driver.packages(), _FILES, Path(__file__).read_text()), build)


def _metapackages(kernel):
    """Ours, since Debian's name the same kernel in both suites after each point release."""
    version = kernel.removesuffix("-cloud-amd64")
    return [Deb(f"linux-{part}-cloud-amd64", version, f"linux-{part}-{kernel}") for part in ("image", "headers")]


def _set_up(root):
    old, new = debian.kernels()
    base = [*_metapackages(old), *driver.packages()]
    build_repository(base, root / "srv/base")
    build_repository(_metapackages(new), root / debian.UPDATES, security=True)
    index(root / debian.UPDATES, True, DEBIAN_13)
    write_files(root, {**_FILES, "/srv/base.list": _FILES["/etc/apt/sources.list"].splitlines()[0]})
    shutil.copytree(ROOT / "plugins/module_utils", root / "sources/collection")
    shutil.copytree(ansible.module_utils.__path__[0], root / "sources/ansible")
    chroot(root, _SET_UP.format(packages=" ".join(deb.name for deb in base), kernel=old, updates=debian.UPDATES))


def _exchange_keys(root, folder):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", folder / "key")
    write_files(root, {"/root/.ssh/authorized_keys": folder / "key.pub"})
    (folder / "known_hosts").write_text("guest " + (root / "etc/ssh/ssh_host_ed25519_key.pub").read_text())


def _make_disk(root, disk):
    """As a plain file, with no loop device and no mount."""
    run("truncate", "--size", f"{_SIZE}M", disk)
    run("sfdisk", disk, input=f"start={_START}MiB, type=linux, bootable\n")
    run("mke2fs", "-q", "-t", "ext4", "-d", root, "-E", f"offset={_START << 20}", disk, f"{_SIZE - _START}M")


def _install_grub(root, disk):
    old, console = debian.kernels()[0], disk.with_name("console")
    kernel = ["-kernel", root / f"boot/vmlinuz-{old}", "-initrd", root / f"boot/initrd.img-{old}"]
    line = f"root=/dev/vda1 rw console=ttyS0 {_QUICK} panic=-1 init=/usr/local/sbin/install-grub"
    with qemu.running(disk, console, *kernel, "-append", line, "-no-reboot") as process:
        process.wait(900)
    if _DONE not in qemu.last_words(console):
        raise LabError(f"The guest couldn't install GRUB:\n{qemu.last_words(console)}")

"""Reading GRUB's menu, and telling it which kernel to boot. `make test-vm` does the same with the real GRUB."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host import grub
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.change import boot_choice, detached
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.kernel import installed_kernels, next_kernel
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import HostError, Result, System

OLD, NEW = "6.12.9+deb13-amd64", "6.12.90+deb13-amd64"
DISK = "0f0f-77"
HEAD = """if [ "${next_entry}" ] ; then
   set default="${next_entry}"
   set next_entry=
   save_env next_entry
else
   set default="DEFAULT"
fi
function load_video {
  insmod all_video
}
set linux_gfx_mode=
"""
FIRMWARE = "menuentry 'UEFI Firmware Settings' $menuentry_id_option 'uefi-firmware' {\n\tfwsetup\n}\n"


def entry(title, name, kernel):
    return (
        f"menuentry '{title}' --class os $menuentry_id_option '{name}' {{\n"
        f"\techo 'Loading Linux {kernel} ...'\n\tlinux\t/boot/vmlinuz-{kernel} root=UUID={DISK} ro\n"
        f"\tinitrd\t/boot/initrd.img-{kernel}\n}}\n"
    )


def id_of(kernel, submenu=True):
    return f"gnulinux-advanced-{DISK}>" * submenu + f"gnulinux-{kernel}-advanced-{DISK}"


def config(kernels, default="0", submenu=True):
    """In the shape that update-grub gives it, for kernels from the newest to the oldest."""
    entries = "".join(
        entry(f"Linux {kernel}", id_of(kernel, submenu=False), kernel)
        + entry(f"Linux {kernel} (recovery mode)", f"gnulinux-{kernel}-recovery-{DISK}", kernel)
        for kernel in kernels
    )
    if submenu:
        first = entry("Linux", f"gnulinux-simple-{DISK}", kernels[0])
        entries = f"{first}submenu 'Advanced' $menuentry_id_option 'gnulinux-advanced-{DISK}' {{\n{entries}}}\n"
    return HEAD.replace("DEFAULT", "${saved_entry}" if default == "saved" else default) + entries + FIRMWARE


RELEASES = st.from_regex(r"[56]\.1{1,2}\.1{1,3}(\+deb13|-[1-3])(-cloud)?-amd64", fullmatch=True)


@given(st.lists(RELEASES, min_size=2, max_size=6, unique=True), st.booleans(), st.data())
def test_an_entry_keeps_its_kernel_while_others_come_and_go(kernels, submenu, data):
    kernel, absent, *others = kernels
    before = data.draw(st.permutations([kernel, *others]))
    after = data.draw(st.permutations([kernel, absent, *others[1:]]))
    menu = config(before, submenu=submenu)

    chosen = grub.entry_of(menu, kernel)

    assert chosen == id_of(kernel, submenu)
    assert grub.entry_of(menu, absent) is None
    assert grub.first_kernel(config(after, chosen, submenu)) == after[0]
    assert grub.default_kernel(config(after, chosen, submenu)) == kernel
    assert grub.default_kernel(config(after, submenu=submenu), f"next_entry={chosen}\n") == kernel
    assert not grub.boots_first_entry(config(after, chosen, submenu), "")


def test_a_menu_without_kernels():
    assert grub.first_kernel("") is None
    assert grub.first_kernel(FIRMWARE) is None
    assert grub.entry_of(FIRMWARE, OLD) is None


@pytest.mark.parametrize(
    ("default", "environment", "submenu", "follows_newest"),
    [
        ("0", "", True, True),
        ("0", "next_entry=\n", False, True),
        ("Linux", "", True, True),
        ("saved", "", True, True),
        ("saved", f"saved_entry=gnulinux-simple-{DISK}\n", True, True),
        (id_of("6.1.0-1-amd64"), "", True, True),  # that kernel is gone
        ("1>2", "", True, False),
        ("0", f"next_entry={id_of(OLD)}\n", True, False),
        (id_of(OLD), "next_entry=0\n", True, False),
        (id_of(NEW), "", True, False),
        (id_of(NEW, submenu=False), "", False, False),
        ("saved", f"saved_entry=Linux {NEW}\n", False, False),
    ],
)
def test_whether_grub_follows_the_newest_kernel(default, environment, submenu, follows_newest):
    assert grub.boots_first_entry(config([NEW, OLD], default, submenu), environment) is follows_newest


class Machine(System):
    """Has stand-ins for GRUB's programs."""

    def __init__(self, tree):
        super().__init__(root=str(tree.root))
        self.tree, self.submenu, self.probed = tree, True, {"abstraction": "", "fs": "ext2"}
        tree.program("update-grub", "")
        tree.write("/etc/default/grub", "GRUB_DEFAULT=0\n")
        self.set_once(None)
        self.install(OLD)
        self.boot()

    def run(self, argv, timeout=60, env=None, data=None):
        match argv:
            case ["grub-probe", "-t", target, grub.ENVIRONMENT]:
                return Result(0, self.probed[target])
            case ["grub-reboot", name]:
                self.set_once(name)
            case ["grub-editenv", grub.ENVIRONMENT, "unset", "next_entry"]:
                self.set_once(None)
            case _:
                assert argv == ["update-grub"]
                self.update_grub()
        return Result(0)

    def update_grub(self):
        text = "".join(map(self.read_text, ["/etc/default/grub", *self.glob("/etc/default/grub.d/*.cfg")]))
        default = dict(word.split("=") for word in shlex.split(text, comments=True))["GRUB_DEFAULT"]
        self.tree.write(grub.CONFIG, config(installed_kernels(self)[::-1], default, self.submenu))

    def set_once(self, name):
        self.tree.write(grub.ENVIRONMENT, "# GRUB Environment Block\n" + f"next_entry={name}\n" * (name is not None))

    def choose(self, default):
        self.tree.write("/etc/default/grub", f"GRUB_DEFAULT='{default}'\n")
        self.update_grub()

    def install(self, kernel):
        self.tree.write(f"/boot/vmlinuz-{kernel}")
        self.update_grub()

    def boot(self):
        kernel = next_kernel(self)
        self.tree.write("/proc/sys/kernel/osrelease", kernel)
        self.set_once("")
        return kernel


@pytest.fixture
def machine(host, monkeypatch):
    monkeypatch.setattr(detached, "run", System.check)
    return Machine(host)


def try_new_kernel(machine):
    boot_choice.write_pin(machine, OLD)
    machine.install(NEW)
    assert next_kernel(machine) == OLD
    boot_choice.boot_once(machine, NEW, otherwise=OLD)
    assert machine.boot() == NEW


def test_a_kernel_that_is_not_confirmed_boots_once(machine):
    try_new_kernel(machine)
    assert machine.boot() == OLD
    boot_choice.settle(machine)
    assert machine.boot() == OLD


def test_a_confirmed_kernel_stays_by_the_users_own_settings(machine):
    try_new_kernel(machine)
    boot_choice.settle(machine)
    assert not machine.exists(boot_choice.PIN)
    assert machine.read_text(grub.CONFIG) == config([NEW, OLD])


def test_a_confirmed_kernel_stays_although_the_settings_have_come_to_name_another(machine):
    try_new_kernel(machine)
    machine.choose(id_of(OLD))
    boot_choice.settle(machine)
    assert machine.boot() == NEW


def test_a_pin_drops_the_one_time_boot(machine):
    machine.install(NEW)
    boot_choice.boot_once(machine, NEW, otherwise=OLD)
    boot_choice.pin(machine, OLD)
    assert machine.boot() == OLD


@pytest.mark.parametrize("submenu", [True, False])
def test_a_kernel_that_the_user_has_named_is_their_choice_even_while_it_is_the_newest(machine, submenu):
    machine.submenu = submenu
    machine.choose("0")
    assert boot_choice.may_choose(machine)
    machine.choose(id_of(OLD, submenu))
    assert boot_choice.users_kernel(machine) == OLD
    assert not boot_choice.may_choose(machine)


@pytest.mark.parametrize(("target", "answer"), [("abstraction", "lvm"), ("fs", "btrfs")])
def test_where_grub_cannot_forget_a_choice_the_kernel_becomes_the_default(machine, target, answer):
    machine.probed[target] = answer
    assert answer in boot_choice.once_obstacle(machine)
    try_new_kernel(machine)
    assert machine.boot() == NEW


def test_settings_that_override_the_pin_are_an_error(machine):
    machine.tree.write("/etc/default/grub.d/zzz.cfg", "GRUB_DEFAULT=0\n")
    machine.install(NEW)
    with pytest.raises(HostError, match="Something overrides"):
        boot_choice.boot_once(machine, NEW, otherwise=OLD)


def test_a_kernel_without_an_entry_is_not_pinned(machine):
    with pytest.raises(HostError, match="has no entry"):
        boot_choice.pin(machine, NEW)
    assert not machine.exists(boot_choice.PIN)

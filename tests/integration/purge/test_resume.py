"""Whatever stops a purge or a restore, either of them can be run next and ends where it should."""

import pytest

from lab import packages
from lab.debs import Deb
from support.apt_host import ids

# Runs /tmp/fault, if there is one, in every maintainer script.
HOOK = '[ ! -e /tmp/fault ] || sh /tmp/fault "$DPKG_MAINTSCRIPT_NAME"'
SCRIPTS = dict.fromkeys(("preinst", "postinst", "prerm", "postrm"), HOOK)
DEBS = [
    Deb("nvidia-driver-570", "570.172.08-1", "nvidia-utils-570"),
    Deb(
        "nvidia-utils-570",
        "570.172.08-1",
        "libnvidia-compute-570",
        {**packages.driver_files("570.172.08"), "/etc/modprobe.d/nvidia.conf": "options nvidia A=1\n"},
        SCRIPTS,
    ),
    Deb("libnvidia-compute-570", "570.172.08-1"),
]
FAULTS = {"fails": "exit 1", "killed": "kill -KILL 0"}  # the script's process group: itself, dpkg and apt
HOLD_LOCK = """
python3 -c 'import fcntl, time; f = open("/var/lib/dpkg/lock-frontend", "w"); fcntl.lockf(f, fcntl.LOCK_EX)
open("/tmp/locked", "w"); time.sleep(%d)' >/dev/null &
until rm /tmp/locked 2>/dev/null; do sleep 0.05; done
"""


@pytest.fixture
def start(host):
    host.install(DEBS, manual=["nvidia-driver-570"])
    host.write({"/etc/modprobe.d/nvidia.conf": "options nvidia A=2\n"})
    host.sh("apt-mark hold libnvidia-compute-570")
    host.snapshot("save")
    host.lose_repositories()
    return host.state()


@pytest.mark.parametrize("then", ["purge", "restore"])
@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("prerm", "fails"),
        ("prerm", "killed"),
        pytest.param("postrm", "fails", marks=pytest.mark.slow),
        pytest.param("postrm", "killed", marks=pytest.mark.slow),
        ("preinst", "killed"),
        ("postinst", "fails"),
        pytest.param("postinst", "killed", marks=pytest.mark.slow),
    ],
)
def test_from_the_middle_of_dpkg(host, start, script, fault, then):
    if script.endswith("inst"):
        host.purge(release_holds=True)
        command = host.command("nvidia_driver_snapshot", operation="restore")
    else:
        command = host.command("nvidia_driver_purge", release_holds=True)
    host.write({"/tmp/fault": f'[ "$1" = {script} ] || exit 0\ntouch /tmp/struck\n{FAULTS[fault]}\n'})
    assert "stopped" in host.sh(f"{command} || echo stopped")
    assert host.path("/tmp/struck").exists()
    host.path("/tmp/fault").unlink()

    if then == "purge":
        assert ids(host.purge(operation="rehearse", release_holds=True)) == []
        assert host.purge(release_holds=True)["reboot_required"]
        assert not [name for name in host.packages() if "nvidia" in name]
        assert host.sh("dpkg --audit; apt-get --quiet=2 check") == ""
    assert ids(host.snapshot("rehearse_restore")) == []
    assert host.snapshot("restore")["reboot_required"]
    assert host.state() == start


def test_dpkg_outlives_the_module_and_the_next_run_waits_for_it(host, start):
    host.write({"/tmp/fault": '[ "$1" = prerm ] || exit 0\necho once >>/tmp/struck\nsleep 2\n'})
    first = host.command("nvidia_driver_purge", release_holds=True)
    kill_first = f"setsid {first} >/dev/null &\nuntil [ -e /tmp/struck ]; do sleep 0.05; done\nkill -KILL -$!"

    result = host.purge(before=kill_first, lock_timeout=0)

    assert (result["changed"], result["packages"], result["reboot_required"]) == (True, [], True)
    assert host.path("/tmp/struck").read_text() == "once\n"


def test_apts_lock_is_waited_for(host, start):
    message = host.purge(before=HOLD_LOCK % 600, release_holds=True, lock_timeout=0, fails=True)["msg"]
    assert "python3 (PID" in message
    assert host.state() == start
    assert host.purge(before=HOLD_LOCK % 2, release_holds=True)["packages"]


def test_a_reboot_is_owed_until_there_has_been_one(host, start):
    host.write({"/tmp/next-boot": "00000000-1111-4222-8333-000000000002\n"})
    rebooted = "mount --bind /tmp/next-boot /proc/sys/kernel/random/boot_id"
    host.purge(release_holds=True)

    outcomes = [host.purge(), host.purge(before=rebooted)]

    assert [(result["changed"], result["reboot_required"]) for result in outcomes] == [(False, True), (False, False)]

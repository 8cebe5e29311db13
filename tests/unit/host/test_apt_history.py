import gzip

from ansible_collections.gpuops.nvidia.plugins.module_utils._host import apt_history
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.apt_history import PackageChange

NIGHT = """
Start-Date: 2026-02-10  06:01:02
Commandline: /usr/bin/unattended-upgrade
Upgrade: curl:amd64 (8.1-1, 8.1-2)
End-Date: 2026-02-10  06:01:03

Start-Date: 2026-02-10  06:01:10
Commandline: /usr/bin/unattended-upgrade
Install: nvidia-firmware-580-580.95.05:amd64 (580.95.05-0ubuntu1, automatic)
Upgrade: nvidia-settings:amd64 (510.47.03-0, 515.1-0), libnvidia-gl-580:amd64 (580.65.06-1, 580.95.05-0ubuntu1), \
libnvidia-gl-580:i386 (580.65.06-1, 580.95.05-0ubuntu1)
End-Date: 2026-02-10  06:01:50
"""
OWN_LOG = """\
2026-02-10 06:01:00,100 INFO Packages that will be upgraded: curl libnvidia-gl-580
2026-02-10 06:01:51,100 INFO All upgrades installed
2026-02-11 06:00:00,100 INFO Initial blacklist: nvidia- libnvidia-
2026-02-11 06:00:01,100 INFO Package nvidia-utils-580 is blacklisted.
2026-02-11 06:00:01,200 INFO Package nvidia-dkms-580 is marked to be held back.
2026-02-11 06:00:02,100 INFO Packages that will be upgraded: curl
2026-02-11 06:00:09,100 INFO All upgrades installed
2026-02-12 09:00:00,100 INFO Packages that will be upgraded: nvidia-utils-580
2026-02-12 09:00:00,200 INFO Option --dry-run given, *not* performing real actions
2026-02-12 09:00:01,100 INFO All upgrades installed
2026-02-13 06:00:00,100 INFO Packages that will be upgraded: nvidia-dkms-580
2026-02-13 06:00:30,100 ERROR Installing the upgrades failed!
"""


def test_a_nights_blocks_give_one_driver_upgrade():
    (upgrade,) = apt_history.parse_history(NIGHT)
    assert (upgrade.date, upgrade.unattended, upgrade.completed) == ("2026-02-10 06:01:10", True, True)
    assert (upgrade.from_version, upgrade.to_version) == ("580.65.06", "580.95.05")
    assert upgrade.packages[1:] == (PackageChange("libnvidia-gl-580", "580.65.06-1", "580.95.05-0ubuntu1"),)


def test_an_interrupted_downgrade_without_a_command():
    (upgrade,) = apt_history.parse_history("Start-Date: 2026-01-01  01:00:00\nDowngrade: libcuda1:amd64 (550.2, 535.1)")
    assert (upgrade.unattended, upgrade.completed, upgrade.to_version) == (False, False, "535.1")


def test_a_commands_arguments_are_left_out():
    by_hand = NIGHT.replace(
        "/usr/bin/unattended-upgrade", "apt-get -o Acquire::http::Proxy=http://me:hunter2@p upgrade"
    )
    (upgrade,) = apt_history.parse_history(by_hand)
    assert upgrade.command == "apt-get"
    assert "hunter2" not in repr(upgrade)


def test_only_real_runs_in_unattended_upgrades_own_log_count():
    upgrades = apt_history.parse_unattended_log(OWN_LOG)
    assert [(upgrade.date[:10], upgrade.completed) for upgrade in upgrades] == [
        ("2026-02-10", True),
        ("2026-02-13", False),
    ]


def test_rotated_logs_are_read_and_the_own_log_fills_gaps(host):
    host.write("/var/log/apt/history.log.1.gz", gzip.compress(NIGHT.encode()))
    host.write("/var/log/apt/history.log.2.gz", b"not an archive")
    host.write("/var/log/unattended-upgrades/unattended-upgrades.log", OWN_LOG)
    assert [upgrade.to_version for upgrade in apt_history.read_upgrades(host.system)] == ["580.95.05", None]


def test_only_the_end_of_a_huge_log_is_read(host):
    host.write("/var/log/apt/history.log", NIGHT + "\n" * apt_history.HISTORY_LIMIT + NIGHT.replace("-02-", "-03-"))
    assert [upgrade.date[:7] for upgrade in apt_history.read_upgrades(host.system)] == ["2026-03"]

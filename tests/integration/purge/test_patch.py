"""The host's part of `patch`, with the real apt and dpkg. These hosts have no GRUB."""

from dataclasses import replace

import pytest

from lab import kernels, packages
from lab.debs import ARCH, Deb
from lab.guest.modules import module_file
from support.apt_host import KERNEL_PAUSE, ids

OLD, FIXED = packages.HOST_DRIVER, packages.SECURITY_DRIVER
RUNNING, NEW = kernels.release(1), kernels.release(2)
RECORD = "/var/lib/gpuops-nvidia/patch"
slow = pytest.mark.slow


def patch(host, operation, **arguments):
    return host.call("nvidia_host_patch", operation=operation, **arguments)


def moves(result):
    return {change["key"]: change["after"] for change in result["patch"]["changes"]}


def version(host, name):
    return host.sh(f"dpkg-query -W -f '${{Version}}' {name}")


def module(host, kernel):
    return host.sh(f"modinfo -k {kernel} -F version nvidia", check=False).strip()


def packaging(host):
    """Without DKMS's stand-in modules and depmod's files."""
    return {line for line in host.state() if "/lib/modules/" not in line and " config-files" not in line}


@pytest.fixture
def plain(host):
    """No driver, as after a migration."""
    base = [deb for deb in packages.system() if not deb.name.startswith("linux-")]
    host.install([*base, *kernels.series(1)], manual=["site-tools", kernels.IMAGE, kernels.HEADERS])
    host.boot(RUNNING)
    return host


@pytest.fixture
def built(plain):
    debs = [packages.dkms(), *packages.driver(OLD), *packages.toolkit()]
    plain.install(debs, manual=["nvidia-driver-570", "nvidia-fabricmanager-570", "nvidia-container-toolkit"])
    plain.call("apt_blacklist")
    return plain


@pytest.fixture
def precompiled(plain):
    plain.offer([*packages.driver(OLD), *kernels.precompiled(1, OLD)])
    plain.sh(f"apt-get install --yes nvidia-utils-570 nvidia-fabricmanager-570 {kernels.MODULES}")
    plain.call("apt_blacklist")
    return plain


def test_kernel_driver_and_toolkit_move_together_and_go_back_without_a_mirror(built):
    host = built
    host.offer([*packages.driver("580.105.08"), *packages.toolkit("1.17.9"), Deb("site-tools", "2.0-1")])
    host.offer([*kernels.series(2), *packages.driver(FIXED), Deb("site-tools", "1.0-2")], security=True)
    host.sh("rm /var/lib/apt/lists/*_*")  # the plan must not rest on them
    start, lists = host.state(), host.sh("ls /var/lib/apt/lists /var/tmp")

    planned = patch(host, "rehearse")

    assert (host.state(), host.sh("ls /var/lib/apt/lists /var/tmp"), planned["problems"]) == (start, lists, [])
    assert (planned["patch"]["kernel"], planned["patch"]["driver"], planned["patch"]["kept"]) == (NEW, FIXED, {})
    assert "no GRUB" in planned["patch"]["boot_notes"][0]
    assert {
        "site-tools": "1.0-2",
        "nvidia-container-toolkit": "1.17.9-1",
        "nvidia-fabricmanager-570": f"{FIXED}-0ubuntu1",
        f"linux-headers-{NEW}": "99.0.0-2.1",
    }.items() <= moves(planned).items()
    assert moves(patch(host, "download")) == moves(planned) and host.state() == start
    before, manual = packaging(host), host.sh("apt-mark showmanual")
    host.lose_repositories()

    assert patch(host, "install")["reboot_required"]

    assert (module(host, NEW), module(host, RUNNING), host.sh("apt-mark showmanual")) == (FIXED, FIXED, manual)
    assert "unfinished" in patch(host, "confirm", fails=True)["msg"]
    assert f"not {NEW}" in patch(host, "verify", fails=True)["msg"]
    host.boot(NEW)
    assert not patch(host, "install")["reboot_required"]

    assert patch(host, "revert")["reboot_required"]

    assert module(host, RUNNING) == OLD
    assert {line.split()[1] for line in packaging(host) ^ before} == {f"site-tools:{ARCH}"}
    host.boot(RUNNING)
    assert patch(host, "confirm")["changed"] and not host.path(RECORD).exists()


@slow
def test_a_second_run_has_nothing_to_do(built):
    built.offer(kernels.series(2), security=True)
    assert patch(built, "install", check_mode=True)["changed"]
    patch(built, "download"), patch(built, "install")
    built.boot(NEW)
    assert patch(built, "rehearse")["unfinished"] == "confirm"
    patch(built, "confirm")
    done = built.state()

    results = [patch(built, step) for step in ("download", "install", "confirm")]

    assert [result["changed"] for result in results] == [False] * 3 and not results[1]["reboot_required"]
    assert built.state() == done and not patch(built, "install", check_mode=True)["changed"]
    assert built.path(f"/boot/vmlinuz-{RUNNING}").exists()


def test_the_kernels_module_forces_a_driver_that_is_no_security_fix(precompiled):
    host = precompiled
    host.offer([*packages.driver(FIXED), *packages.driver("570.211.01")])
    host.offer([*kernels.series(2), *kernels.precompiled(2, FIXED)], security=True)
    host.sh("sed -i 's/^Origin: Lab/Origin: Debian/' /srv/repository/*/Release; rm /var/lib/apt/lists/*_*")
    before = packaging(host)

    found = patch(host, "download")
    patch(host, "install")

    assert (found["patch"]["driver"], found["patch"]["builds"], module(host, NEW)) == (FIXED, False, FIXED)
    assert version(host, "nvidia-fabricmanager-570").startswith(FIXED)
    host.boot(NEW)
    patch(host, "revert")
    assert (module(host, RUNNING), packaging(host)) == (OLD, before)


@slow
def test_a_kernel_whose_module_is_late_stays_away_and_the_rest_comes(precompiled):
    host = precompiled
    host.offer([*kernels.series(2), Deb("site-tools", "1.0-2")], security=True)
    found = patch(host, "rehearse")
    assert (moves(found), found["patch"]["reboot"]) == ({"site-tools": "1.0-2"}, [])
    assert found["patch"]["withheld"]["id"] == "module-unbuildable" and NEW in found["patch"]["kept"][kernels.IMAGE]

    host.sh(f"apt-get install --yes {kernels.IMAGE}")  # it would boot next, and nothing can prevent that
    assert ids(patch(host, "rehearse")) == ["module-unbuildable"]
    assert ids(patch(host, "install", scope="reboot", fails=True)) == ["module-unbuildable"]


@slow
def test_a_held_driver_holds_back_the_kernel_that_needs_another(precompiled):
    precompiled.offer([*kernels.series(2), *packages.driver(FIXED), *kernels.precompiled(2, FIXED)], security=True)
    precompiled.sh("apt-mark hold nvidia-utils-570")
    found = patch(precompiled, "rehearse")
    assert (moves(found), found["patch"]["withheld"], found["problems"]) == ({}, None, [])
    assert found["patch"]["kept"]["nvidia-utils-570"] == "it is on hold"


def test_what_the_user_keeps_back_stays_and_so_do_kubelet_and_runtime(plain):
    host, names = plain, ("held", "listed", "extra", "kubelet", "free", "needs-held", "pinned", "optional")
    host.install([Deb(name, "1") for name in names])
    host.offer([Deb("optional", "2"), Deb("free", "3")])
    host.offer([Deb(name, "2", "held (>= 2)" * (name == "needs-held")) for name in names[:-1]], security=True)
    host.sh("apt-mark hold held")
    host.call("apt_blacklist", extra_patterns=["extra$"], withhold_kernel="always")
    host.write(
        {
            "/etc/apt/apt.conf.d/51own": 'Unattended-Upgrade::Package-Blacklist { "list"; };\n',
            "/etc/apt/preferences.d/own": "Package: pinned\nPin: version 1\nPin-Priority: 990\n",
        }
    )

    found = patch(host, "rehearse")

    assert (moves(found), found["patch"]["reboot"]) == ({"free": "2"}, [])
    assert set(found["patch"]["kept"]) == {"held", "listed", "extra", "kubelet", "needs-held", "pinned"}
    everything = patch(host, "rehearse", scope="all", packages=["kubelet", "held"])
    assert moves(everything) == {"free": "3", "optional": "2", "kubelet": "2"} and everything["patch"]["reboot"]
    assert ids(patch(host, "rehearse", packages=["kublet"])) == ["updates-unresolvable"]


@slow
def test_the_driver_leaves_its_branch_only_when_asked_and_never_without_fabric_manager(built):
    host = built
    late = [deb for deb in packages.driver("570.211.01") if "fabricmanager" not in deb.name]
    host.offer([*packages.driver(FIXED), *late, *packages.driver("580.105.08")], security=True)
    found = patch(host, "rehearse", scope="all")["patch"]
    assert (found["driver"], found["withheld"]["evidence"]) == (FIXED, ["nvidia-fabricmanager-570"])
    assert moves(patch(host, "rehearse", version=OLD)) == {}
    assert ids(patch(host, "rehearse", version="580.1.01")) == ["driver-version-unavailable"]
    before = packaging(host)

    patch(host, "download", version="580.105.08"), patch(host, "install", version="580.105.08")

    assert module(host, RUNNING) == "580.105.08" and version(host, "nvidia-fabricmanager-580")
    assert host.sh("systemctl is-enabled nvidia-fabricmanager") == "enabled\n"
    assert host.sh("apt-mark showmanual | grep nvidia-[du]").split() == ["nvidia-driver-580"]
    patch(host, "revert")
    assert packaging(host) == before


@slow
def test_a_package_that_leads_to_another_branch_is_not_followed(built):
    leading = Deb("nvidia-driver-570", f"{FIXED}-0ubuntu1", "nvidia-driver-580")
    built.offer([*packages.driver("580.105.08"), leading], security=True)
    found = patch(built, "rehearse", scope="all")
    assert (moves(found), list(found["patch"]["kept"])) == ({}, ["nvidia-driver-570"])


@slow
def test_missing_headers_are_installed(built):
    built.sh(f"dpkg --purge {kernels.HEADERS}")
    built.offer(kernels.series(2), security=True)
    patch(built, "download"), patch(built, "install")
    assert module(built, NEW) == OLD and kernels.HEADERS in built.packages()


@slow
@pytest.mark.parametrize("target", [None, FIXED])
def test_repair_installs_missing_headers(built, target):
    built.offer([*kernels.series(2), *packages.driver(FIXED)])
    built.sh(f"dpkg --purge {kernels.HEADERS}; apt-get install --yes {kernels.IMAGE}")
    result = built.call("nvidia_driver_repair", version=target)
    assert f"linux-headers-{NEW}=99.0.0-2.1" in result["install"] and module(built, NEW) == (target or OLD)


@slow
def test_no_reboot_is_offered_into_a_kernel_whose_module_is_another_version(precompiled):
    host, (own, meta) = precompiled, kernels.precompiled(2, OLD)
    wrong = replace(own, files={path: module_file("nvidia", FIXED, NEW) for path in own.files})
    host.offer([*kernels.series(2), wrong, meta], security=True)
    before = packaging(host)
    patch(host, "download")

    failure = patch(host, "install", fails=True)

    assert failure["go_back"] and f"has the module {FIXED}, and the library is {OLD}" in failure["msg"]
    assert not patch(host, "revert")["reboot_required"] and packaging(host) == before


@slow
def test_a_transaction_that_is_cut_off_is_finished(built):
    host = built
    dies = Deb("site-tools", "1.0-2", scripts={"preinst": "! rm /tmp/fault || pkill -KILL 'dpkg|apt-get'"})
    host.offer([*kernels.series(2), *packages.driver(FIXED), dies], security=True)
    host.write({"/tmp/fault": ""})
    patch(host, "download")
    patch(host, "install", fails=True)
    assert host.sh("dpkg --audit", check=False) and patch(host, "rehearse")["unfinished"] == "install"

    patch(host, "download"), patch(host, "install")

    assert (host.sh("dpkg --audit"), version(host, "site-tools"), module(host, NEW)) == ("", "1.0-2", FIXED)


@slow
def test_a_dead_mirror_a_full_boot_and_a_held_lock_are_named_and_change_nothing(plain):
    host = plain
    host.offer(kernels.series(2), security=True)
    start = host.state()
    small = (
        "mkdir -p /tmp/boot; cp -a /boot/. /tmp/boot; mount -t tmpfs -o size=20m tmpfs /boot; cp -a /tmp/boot/. /boot"
    )
    assert ids(patch(host, "download", before=small, fails=True)) == ["disk-space"]

    lock = "import fcntl, time; f = open('/var/lib/dpkg/lock', 'w'); fcntl.lockf(f, 2); print(); time.sleep(60)"
    held = f'mkfifo /tmp/locked; python3 -uc "{lock}" >/tmp/locked & read _ </tmp/locked; rm /tmp/locked'
    for step in ("download", "install"):
        assert "holds /var/lib/dpkg/lock" in patch(host, step, before=held, lock_timeout=1, fails=True)["msg"]
    assert not patch(host, "revert", before=held, lock_timeout=1)["changed"]

    host.sh("rm /srv/repository/2/linux-image-99*")
    assert "Failed to fetch" in patch(host, "download", fails=True)["msg"]
    host.lose_repositories()
    assert ids(patch(host, "rehearse")) == ids(patch(host, "download", fails=True)) == ["package-lists-stale"]
    assert host.state() == start


@slow
def test_a_reboot_that_a_package_asks_for_is_made_once(plain):
    asks = {"postinst": "touch /run/reboot-required; echo site-tools >/run/reboot-required.pkgs"}
    plain.offer([Deb("site-tools", "1.0-2", scripts=asks)], security=True)
    assert patch(plain, "download")["patch"]["reboot"] == [] and patch(plain, "install")["reboot_required"]
    assert (
        "for site-tools"
        in plain.call("nvidia_driver_facts")["ansible_facts"]["nvidia_driver"]["pending"]["reboot_request"]
    )
    plain.boot(RUNNING)
    assert not patch(plain, "install")["reboot_required"] and patch(plain, "confirm")["changed"]


@slow
def test_a_purged_host_is_patched_and_its_snapshot_restored_on_the_new_kernel(built):
    host = built
    host.snapshot("save"), host.purge()
    host.boot(RUNNING)
    host.offer(kernels.series(2), security=True)
    patch(host, "download"), patch(host, "install")
    host.boot(NEW)
    patch(host, "confirm")
    host.offer(kernels.series(3), security=True)
    patch(host, "download"), patch(host, "install")
    host.boot(kernels.release(3))
    patch(host, "confirm")
    autoremove = "mount --bind /tmp/osrelease /proc/sys/kernel/osrelease; apt-get --simulate autoremove"
    assert f"Remv linux-image-{RUNNING}" not in host.sh(autoremove)

    host.snapshot("restore")

    assert module(host, kernels.release(3)) == OLD
    host.snapshot("discard")
    assert f"Remv linux-image-{RUNNING}" in host.sh(autoremove) and not host.sh(f"find {KERNEL_PAUSE}*", check=False)


@slow
def test_a_kernel_that_would_end_the_rollback_is_refused(precompiled):
    host = precompiled
    host.snapshot("save"), host.purge()
    host.offer(kernels.series(2), security=True)
    assert ids(patch(host, "rehearse")) == ["rollback-no-module"]
    host.snapshot("discard")
    assert patch(host, "rehearse")["problems"] == []


def test_the_facts_count_the_fixes_that_only_we_withhold(built):
    built.offer([*kernels.series(2), *packages.driver(FIXED), Deb("site-tools", "1.0-2")], security=True)
    built.write({"/etc/apt/apt.conf.d/51own": 'Unattended-Upgrade::Package-Blacklist { "libnvidia-"; };\n'})

    def counted(**arguments):
        return built.call("nvidia_driver_facts", **arguments)["ansible_facts"]["nvidia_driver"]["pending"][
            "withheld_fixes"
        ]

    names = {line.split()[0] for line in counted(count_fixes=True)}
    assert "nvidia-driver-570" in names and not names & {"site-tools", "libnvidia-compute-570", kernels.IMAGE}
    assert counted() is None


@slow
def test_a_host_without_a_security_suite_is_not_called_up_to_date(plain):
    plain.offer([Deb("site-tools", "1.0-2")])
    assert ids(patch(plain, "rehearse")) == ["package-lists-stale"]
    assert moves(patch(plain, "download", scope="all")) == {"site-tools": "1.0-2"}


@slow
@pytest.mark.parametrize("script", ["preinst", "postinst"])
def test_another_packages_failure_does_not_block_the_way_back(built, script):
    def settings(driver):
        together = {"Source": "nvidia-settings"}
        library = Deb("libsettings0", driver, fields=together)
        return [library, Deb("nvidia-settings", driver, f"libsettings0 (= {driver})", fields=together)]

    built.install([*settings(OLD), Deb("zz-tool", "1")])
    broken = Deb("zz-tool", "2", scripts={script: "false"})
    built.offer([*kernels.series(2), *packages.driver(FIXED), *settings(FIXED), broken], security=True)
    before = packaging(built)
    patch(built, "download")
    assert patch(built, "install", fails=True)["go_back"]

    patch(built, "revert")

    assert module(built, RUNNING) == OLD and all("zz-tool" in line for line in packaging(built) ^ before)


@slow
def test_the_running_kernel_gets_the_headers_that_going_back_needs(built):
    built.sh(f"dpkg --purge {kernels.HEADERS} linux-headers-{RUNNING}")
    built.offer([*kernels.series(2), *packages.driver(FIXED)], security=True)
    patch(built, "download"), patch(built, "install")
    built.boot(NEW)
    patch(built, "revert")
    assert module(built, RUNNING) == OLD


@slow
def test_the_users_pins_hold_for_the_driver_and_an_accessory_gets_its_own_fix(built):
    built.install([Deb("nvidia-modprobe", "535.1-1")])
    built.offer([*packages.driver(FIXED), Deb("nvidia-modprobe", "535.2-1")], security=True)
    built.offer([replace(deb, version=f"{FIXED}-9") for deb in packages.driver(FIXED) if "firmware" in deb.name])
    built.write({"/etc/apt/preferences.d/shut-out": "Package: nvidia-*\nPin: version /-9$/\nPin-Priority: -1\n"})
    assert set(moves(patch(built, "rehearse")).values()) == {f"{FIXED}-0ubuntu1", "535.2-1", None}

    built.write({"/etc/apt/preferences.d/own": f"Package: nvidia-utils-570\nPin: version {OLD}*\nPin-Priority: 1001\n"})
    found = patch(built, "rehearse")
    assert (moves(found), found["patch"]["withheld"], found["patch"]["reboot"]) == (
        {"nvidia-modprobe": "535.2-1"},
        None,
        [],
    )
    assert "pins" in found["patch"]["kept"]["nvidia-utils-570"]


@slow
def test_a_named_driver_does_not_hide_that_the_kernel_has_no_headers(built):
    built.offer([deb for deb in kernels.series(2) if "headers" not in deb.name], security=True)
    assert "The kernel stays" in patch(built, "rehearse", version=OLD)["patch"]["withheld"]["summary"]


@slow
def test_a_patch_needs_no_lists_once_it_is_downloaded_and_a_kernel_that_did_not_start_is_not_tried_again(built):
    built.offer(kernels.series(2), security=True)
    patch(built, "download")
    built.lose_repositories()
    built.sh("rm /var/lib/apt/lists/*_*")
    assert patch(built, "install")["reboot_required"]
    built.boot(RUNNING)
    failure = patch(built, "install", fails=True)
    assert failure["go_back"] and "didn't start" in failure["msg"]

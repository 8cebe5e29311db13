"""The pure parts of purge, snapshot and repair."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.change import apt, driver_files, journal, removal
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.dpkg import Package
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.repair.counterparts import plan_move
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.snapshot import read_snapshot_summary, store
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.snapshot.restore_plan import (
    module_problems,
    to_install,
)
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import HostError, System

OURS = ["nvidia-driver-550", "libnvidia-compute-550:i386", "libnvidia-container1"]
KERNELS = ["linux-image-6.8.0-40-generic", "linux-headers-6.17.0-1010-nvidia"]
OTHERS = ["vim", "dkms", "nvidia-novelty", "cuda-nvcc-12-8"]
NAMES = [*OURS, *KERNELS, *OTHERS, "cuda"]
some_names = st.sets(st.sampled_from(NAMES))
databases = st.fixed_dictionaries(
    {
        key: st.builds(
            Package,
            st.just(apt.name_of(key)),
            st.just("amd64"),
            st.just("1"),
            held=st.booleans(),
            auto=st.booleans(),
            depends=some_names.map(lambda names: tuple((name,) for name in sorted(names))),
        )
        for key in NAMES
    }
)
SNAPSHOT = store.Snapshot(
    created="2026-01-02T03:04:05Z",
    folder="data-x",
    components=["driver"],
    driver_version="550.90.07",
    runfile=None,
    kernel="6.8.0-40-generic",
    module_kernels=["6.8.0-40-generic"],
    services=[],
    packages=[],
    files=[store.SavedFile("/etc/x", "other")],
    driver_files=[],
    checksums={},
    size=5,
)


def saved(*keys, role="removed"):
    return replace(SNAPSHOT, packages=[store.SavedPackage(key, "1", role, False, False) for key in keys])


def installed(versions, auto=()):
    return {key: Package(key, "amd64", version, auto=key in auto) for key, version in versions.items()}


@given(databases, some_names, some_names, st.booleans())
def test_a_plan_is_accepted_exactly_if_it_takes_only_what_may_go(database, removed, allowed, release):
    options = removal.Options(allow_removal=tuple(allowed), release_holds=release)
    wanted = removal.targets(database, options.components)

    plan = removal.plan_removal(database, wanted, apt.Simulation(frozenset(removed)), options)

    may_go = {*OURS, "cuda", *allowed} - set(KERNELS)
    on_hold = any(database[key].held for key in plan.packages)
    assert set(plan.packages) == {*OURS, *removed}
    assert (not plan.problems) == (set(plan.packages) <= may_go and (release or not on_hold))
    assert not set(plan.mark_manual) & set(plan.packages)


@given(databases, some_names)
def test_saved_dependencies_are_orphans_and_never_a_kernel_image(database, orphans):
    plan = removal.plan_removal(database, OURS, apt.Simulation(), removal.Options())
    dependencies = set(removal.rollback_dependencies(database, plan, orphans))
    direct = {name for key in OURS for (name,) in database[key].depends}
    assert dependencies <= orphans - {*OURS, KERNELS[0]}
    assert dependencies >= (direct & orphans) - {*OURS, KERNELS[0]}


@given(some_names, some_names, st.sampled_from(["Purg", "Remv"]))
def test_a_simulation_is_read_past_apts_prose(removed, added, word):
    lines = ["The following packages will be REMOVED:", "  Purg*", *(f"{word} {key} [1.0] [x ]" for key in removed)]
    lines += [f"{step} {key} (1.0 Debian:12 [amd64])" for key in added for step in ("Inst", "Conf")]
    assert apt.parse_simulation("\n".join(lines)) == apt.Simulation(frozenset(removed - added), frozenset(added))


@given(st.data())
def test_a_manifest_with_one_wrong_character_never_reads_as_another_snapshot(data):
    text = store.render_manifest(saved("nvidia-driver-550"))
    at = data.draw(st.integers(0, len(text) - 1))
    try:
        read = store.parse_manifest(text[:at] + data.draw(st.characters(codec="ascii")) + text[at + 1 :])
    except (store.Damaged, store.FormatNewer):
        return
    assert read == saved("nvidia-driver-550")


def test_the_summary_of_no_snapshot_a_whole_one_and_a_damaged_one(tmp_path):
    system = System(root=str(tmp_path))
    assert read_snapshot_summary(system) is None
    store.commit(system, SNAPSHOT)
    known = {"format": 1, "created": SNAPSHOT.created, "driver_version": "550.90.07", "size": 5}
    assert read_snapshot_summary(system) == {**known, "kernel_upgrades_paused": False}
    system.write_atomic(store.MANIFEST, "[")
    system.write_atomic(store.KERNEL_PAUSE, "")
    assert read_snapshot_summary(system) == {**dict.fromkeys(known), "kernel_upgrades_paused": True}


@pytest.mark.parametrize(("text", "cause"), [(json.dumps({"format": 2}), "newer release"), ("[]", "damaged")])
def test_a_journal_that_cannot_be_understood_is_refused(tmp_path, text, cause):
    system = System(root=str(tmp_path))
    system.write_atomic(journal.JOURNAL, text)
    with pytest.raises(HostError, match=cause):
        journal.read_journal(system)


def test_the_installers_log_tells_its_own_files_from_those_it_displaced():
    log = (
        "550.78\nNVIDIA driver\n100: /usr/lib/libGL.so.1\n77 644 0 0\n1: /usr/bin/a b\n123\n0: /usr/lib/l.so\nl.so.1\n"
    )
    expected = driver_files.InstallerLog("550.78", ["/usr/bin/a b", "/usr/lib/l.so"], ["/usr/lib/libGL.so.1"])
    assert driver_files.parse_installer_log(log) == expected


@pytest.mark.parametrize(
    ("package", "kernel", "headers", "refused"),
    [
        ("linux-modules-nvidia-550-generic", "6.8.0-40-generic", False, False),
        ("linux-modules-nvidia-550-generic", "6.8.0-45-generic", True, True),
        ("nvidia-headless-no-dkms-550", "6.8.0-45-generic", True, True),
        ("nvidia-dkms-550", "6.8.0-40-generic", False, False),
        ("nvidia-dkms-550", "6.8.0-45-generic", False, True),
    ],
)
def test_whether_the_next_kernel_can_get_a_module(tmp_path, package, kernel, headers, refused):
    (tmp_path / "lib/modules" / kernel / ("build" if headers else "kernel")).mkdir(parents=True)
    assert bool(module_problems(System(root=tmp_path), saved(package), {}, kernel, ["6.8.0-40-generic"])) == refused


def test_a_restore_skips_modules_of_removed_kernels_and_leaves_newer_dependencies():
    modules = [f"linux-modules-nvidia-550-6.8.0-{abi}-generic" for abi in (38, 40)]
    assert [package.key for package in to_install(saved(*modules), {}, ["6.8.0-40-generic"])] == modules[1:]
    wanted = to_install(saved("dkms", "gcc", role="dependency"), installed({"gcc": "2"}), [])
    assert [package.key for package in wanted] == ["dkms"]


def test_a_move_finds_names_without_a_branch_and_leaves_packages_with_versions_of_their_own():
    now = dict.fromkeys(("nvidia-open-570", "nvidia-firmware-570-570.172.08"), "570.172.08-1")
    now.update({"nvidia-settings": "510.47.03-1", "nvidia-fabricmanager-570": "570.124.06-1"})
    offers = {"nvidia-open": ["595.58.03-1", "590.48.01-1"], "nvidia-fabricmanager": ["590.48.01-2"]}

    move = plan_move(installed(now, auto=["nvidia-firmware-570-570.172.08"]), "590.48.01", offers)

    assert move.install == {"nvidia-open": "590.48.01-1", "nvidia-fabricmanager": "590.48.01-2"}
    assert (set(move.remove), move.unavailable) == (set(now) - {"nvidia-settings"}, [])

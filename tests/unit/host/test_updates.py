"""What apt offers, and which of it a patch wants."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.dpkg import Package
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.patch import selection
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.patch.model import Request
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.repair.counterparts import tied_packages
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.updates import Update, parse_policy
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.versions import version_key

SOURCES = {
    "base": ("http://mirror.example noble/main amd64 Packages", "v=24.04,o=Ubuntu,a=noble,n=noble,l=Ubuntu,c=main"),
    "updates": ("http://mirror.example noble-updates/main amd64 Packages", "o=Ubuntu,a=noble-updates,n=noble,l=Ubuntu"),
    "security": ("http://mirror.example noble-security/main amd64 Packages", "o=Ubuntu,a=noble-security,n=noble"),
    "vendor": ("https://vendor.example/x86_64  Packages", "o=NVIDIA,l=NVIDIA CUDA,c="),
}
FILES = "Package files:\n 100 /var/lib/dpkg/status\n     release a=now\n" + "".join(
    f" 500 {name}\n     release {release}\n     origin mirror.example\n" for name, release in SOURCES.values()
)


def table(key, installed, *versions, candidate=None):
    """Each version is (version, priority, source, ...), newest first."""
    lines = [f"{key}:", f"  Installed: {installed}", f"  Candidate: {candidate or versions[0][0]}", "  Version table:"]
    for version, priority, *sources in versions:
        lines.append(f" {'***' if version == installed else '   '} {version} {priority}")
        lines += [f"        500 {SOURCES[source][0]}" for source in sources]
        lines += ["        100 /var/lib/dpkg/status"] * (version == installed)
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (table("curl", "1", ("3", 500, "updates"), ("2", 500, "security"), ("1", 500, "base")), "3 2!"),
        (table("curl:i386", "1", ("2", "500 (phased 10%)", "updates", "security"), ("1", 100)), "2!"),
        (table("curl", "2", ("2", 500, "updates"), ("1", 500, "security")), ""),
        (table("curl", "1", ("2", 500, "security"), ("1", 990, "base"), candidate="1"), "(2!)"),
        (table("curl", "1", ("2", 100, "updates"), ("1", 500, "base"), candidate="1"), ""),
        (table("curl", "1", ("3", 500, "updates"), ("2", -1, "security"), ("1", 100)), "3 (2!)"),
        (table("cuda-nvcc", "1", ("2", 600, "vendor"), ("1", 600, "vendor")), "2"),
        (table("nvidia-container-toolkit", "1.17.7", ("1.17.8", 500, "vendor"), ("1.17.7", 500, "vendor")), "1.17.8!"),
        (
            table("nvidia-open", "590.1-1", *((f"{v}-1", 600, "vendor") for v in ("595.1", "590.2", "590.1"))),
            "595.1-1 590.2-1!",
        ),
        (table("nvidia-utils-570", "570.1-1", ("570.2-1", 600, "vendor"), ("570.1-1", 500, "security")), "570.2-1"),
    ],
)
def test_the_updates_and_which_are_fixes(text, expected):
    other = table("other", "1", ("1", 500, "base"))
    found = parse_policy(FILES, other + text + other)
    words = [("({})" if u.pinned else "{}").format(u.version + "!" * u.fix) for each in found.values() for u in each]
    assert " ".join(words) == expected


@given(st.lists(st.sampled_from(sorted(SOURCES)), min_size=1, max_size=6), st.integers(0, 5))
def test_exactly_the_versions_above_the_installed_one_are_updates(sources, place):
    versions = [(f"1:{9 - index}.0~a+b-1", 500, source) for index, source in enumerate(sources)]
    place %= len(versions)
    found = parse_policy(FILES, table("curl", versions[place][0], *versions))
    assert found.get("curl", []) == [Update(version, source == "security") for version, _, source in versions[:place]]


@given(st.text(), st.text())
def test_no_text_breaks_the_parser(files, tables):
    assert all(parse_policy(files, tables).values())


drivers = st.builds("{}.{}".format, st.sampled_from([570, 580]), st.integers(100, 104))


@given(st.dictionaries(drivers, st.booleans()), st.sampled_from(["security", "all"]))
def test_the_driver_stays_in_its_branch_and_leaves_the_scope_only_as_a_last_resort(offered, scope):
    newest_first = sorted(offered, key=version_key, reverse=True)
    updates = {"nvidia-open": [Update(f"{version}-1", offered[version]) for version in newest_first]}
    database, request = {"nvidia-open": Package("nvidia-open", "amd64", "570.99-1")}, Request(scope)

    targets = selection.driver_targets(database, updates, request, "570.99")

    own = [version for version in newest_first if version.startswith("570.")]
    asked = [version for version in own if offered[version] or scope == "all"]
    assert targets == [*asked, "570.99", *(version for version in reversed(own) if version not in asked)]
    assert selection.wanted_versions(database, updates, request, "570.99") == {}


@pytest.mark.parametrize(
    ("name", "release"),
    [
        ("linux-image-6.8.0-45-generic", "6.8.0-45-generic"),
        ("linux-image-unsigned-6.17.0-1010-nvidia-64k", "6.17.0-1010-nvidia-64k"),
        ("linux-image-6.1.0-40-cloud-amd64-unsigned", "6.1.0-40-cloud-amd64"),
        ("linux-image-6.12.57+deb13-amd64", "6.12.57+deb13-amd64"),
        ("linux-image-6.1.0-40-amd64-dbg", None),
        ("linux-image-6.12-amd64", None),
        ("linux-image-generic-hwe-24.04", None),
    ],
)
def test_a_kernels_release_is_in_its_packages_name(name, release):
    assert selection.kernels_in([name]) == [release] * bool(release)


def test_the_newest_kernel_keeps_the_flavour():
    kernels = ["6.8.0-100-generic", "6.8.0-45-generic", "6.11.0-1010-nvidia"]
    assert selection.newest_kernel(kernels, "6.8.0-40-generic") == "6.8.0-100-generic"
    assert selection.newest_kernel(kernels) == "6.11.0-1010-nvidia"
    assert selection.newest_kernel(["6.12.57+deb13-amd64"], "6.1.0-40-amd64") == "6.12.57+deb13-amd64"


def test_the_subnet_manager_of_nvlink_5_has_versions_of_its_own():
    versions = {"nvidia-utils-570": "570.172.08-1", "nvlink5-570": "570.172.08-1", "nvlsm": "2025.03.1-1"}
    database = {name: Package(name, "amd64", version) for name, version in versions.items()}
    assert tied_packages(database, "570.195.03") == ["nvidia-utils-570", "nvlink5-570"]

"""apt_blacklist on a scratch root, judged by the real apt-config."""

import re
import tempfile

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host import apt_config, blacklist
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import HostError
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.unattended import BLACKLIST
from support.host_tree import KERNEL, HostTree, run_module

PARTS = apt_config.PARTS


def blacklist_on(host, **arguments):
    return run_module("apt_blacklist", root=host.root, **arguments)


def test_check_then_apply_then_nothing_then_absent(host):
    host.healthy().write(f"{PARTS}/50unattended-upgrades", f'{BLACKLIST} {{\n  "vim"; // ours\n}};\n')
    start = host.contents()
    rehearsed = blacklist_on(host, check=True)
    assert host.contents() == start

    applied = blacklist_on(host)
    assert applied["changed"]
    assert applied == rehearsed
    assert applied["effective"] == host.apt_list()
    assert applied["effective"][:5] == ["vim", "nvidia-.*", "libnvidia-.*", "cuda-.*", "xserver-xorg-video-nvidia-.*"]
    assert applied["withheld"] == ["libnvidia-compute-550", "nvidia-dkms-550", "nvidia-driver-550"]
    assert host.contents() == {**start, host.at(blacklist.PATH): applied["diff"]["after"].encode()}
    assert blacklist_on(host)["changed"] is False

    assert blacklist_on(host, state="absent")["effective"] == ["vim"]
    assert host.contents() == start
    assert blacklist_on(host, state="absent")["changed"] is False


def test_tasks_for_other_packages_leave_nvidias_protection_and_each_other_alone(host):
    nvidia = blacklist_on(host.healthy())["effective"]
    for pattern in ("postgresql-", "redis"):
        assert blacklist_on(host, patterns=[pattern])["changed"]
    assert not any(blacklist_on(host, **again)["changed"] for again in ({}, {"patterns": ["postgresql-"]}))
    assert host.apt_list() == [*nvidia, "postgresql-", "redis"]

    assert blacklist_on(host, patterns=["postgresql-"], state="absent")["effective"] == [*nvidia, "redis"]
    assert "NVIDIA's protection" in blacklist_on(host, extra_patterns=["redis"], state="absent")["msg"]
    assert "NVIDIA's protection" in blacklist_on(host, patterns=["vim"], withhold_kernel="never")["msg"]
    blacklist_on(host, patterns=["redis"], state="absent")
    assert (host.apt_list(), host.at(blacklist.OTHER_PATH).exists()) == (nvidia, False)
    assert blacklist_on(host, patterns=["nvidia-"], replace_nvidia=True)["effective"] == ["nvidia-"]


@pytest.mark.parametrize("name", ["52local", "99zzz-local", "local", "zzz.bak"])
def test_the_drop_in_survives_a_clear(host, name):
    host.write(f"{PARTS}/{name}", f"#clear {BLACKLIST};\n")
    assert blacklist_on(host, patterns=["nvidia-"])["effective"] == host.apt_list() == ["nvidia-"]


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize(("path", "key"), [(f"{PARTS}/zzz.conf", BLACKLIST), (apt_config.MAIN, "unattended-upgrade")])
def test_a_later_clear_is_named(host, path, key, check):
    host.write(path, f"#clear {key};\n")
    before = host.contents()
    assert f"A #clear in {path} " in blacklist_on(host, check=check)["msg"]
    assert host.contents() == before


def test_a_clear_in_an_included_file_is_named(host):
    host.write(apt_config.MAIN, '#include "/etc/site.conf";\n')
    host.write("/etc/site.conf", f"#clear {BLACKLIST};\n")
    assert "A #clear in /etc/site.conf " in blacklist_on(host)["msg"]


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("*nvidia*", "write '.*nvidia.*'"),
        ("nvidia-(", "no regular expression"),
        ("", "every update"),
        ('a"; APT::Get::Assume-Yes "true', "contains '\"'"),
        ("a\n#clear APT", "contains '\\n'"),
        ("a%22", "contains '%'"),
        ("a" * 2000, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_pattern_is_refused_before_anything_is_written(host, pattern, reason):
    result = blacklist_on(host, extra_patterns=["fine", pattern])
    assert result["failed"]
    assert reason in result["msg"]
    assert not host.at(blacklist.PATH).exists()


@given(st.text("abz09.+*?^$|()[]{},\\:!=<-_", min_size=1, max_size=8) | st.text(min_size=1, max_size=3))
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_apt_reads_every_accepted_pattern_back_unchanged(pattern):
    assume(blacklist.objection(pattern) is None)
    with tempfile.TemporaryDirectory() as root:
        host = HostTree(root)
        blacklist.apply(host.with_commands(), blacklist.make_plan(host.system, [pattern, "last"]))
        assert host.apt_list() == [pattern, "last"]


SNIPPETS = [
    f'{BLACKLIST} {{ "a"; "b//c"; }};',
    f'{BLACKLIST}:: "d";',
    f'{BLACKLIST.lower()} {{"e"}};',
    f'{BLACKLIST}::named "f";',
    f'{BLACKLIST}::named "g";',
    f'{BLACKLIST} "scalar";',
    'Unattended-Upgrade {\n Mail "root";\n Package-Blacklist\n {\n "h"; // "i";\n };\n};',
    f'/* {BLACKLIST}:: "j";\n */',
    f'# {BLACKLIST}:: "k";',
    f"#clear {BLACKLIST};",
    "#clear Unattended-Upgrade;",
    "#clear Unattended-Upgrade::Package;",
    'DPkg::Post-Invoke { "if [ -d /x ]; then { true; }; fi"; };',
]
FILES = ["10a", "50b.conf", "60c.cfg", "70d.bak", "80e~", "Zf", "../apt.conf"]


@given(st.dictionaries(st.sampled_from(FILES), st.lists(st.sampled_from(SNIPPETS), max_size=4), min_size=2))
def test_the_files_merge_as_apt_merges_them(files):
    with tempfile.TemporaryDirectory() as root:
        host = HostTree(root)
        for name, snippets in files.items():
            host.write(f"{PARTS}/{name}", "\n".join(snippets) + "\n")
        expected = [entry for entry in host.apt_list() if entry != "scalar"]
        assert apt_config.read_config(host.system).values(BLACKLIST) == expected
        assert apt_config.read_config(host.with_commands()).values(BLACKLIST) == expected


@pytest.mark.parametrize("step", [blacklist.apply, blacklist.rehearse])
def test_another_files_syntax_error_is_named_and_ours_stays_as_it_was(host, step):
    blacklist_on(host, patterns=["old"])
    host.write(f"{PARTS}/10broken", 'APT::Periodic::Enable "1"\n')
    before = host.contents()
    with pytest.raises(HostError, match="10broken"):
        step(host.with_commands(), blacklist.make_plan(host.system, ["new"]))
    assert host.contents() == before


@pytest.mark.parametrize("step", [blacklist.apply, blacklist.rehearse])
def test_our_own_damaged_file_is_no_obstacle(host, step):
    host.write(blacklist.PATH, 'damaged "')
    assert step(host.with_commands(), blacklist.make_plan(host.system, ["new"])) == ["new"]


def test_a_drop_in_that_apt_never_reads_is_taken_back(host):
    host.write("/apt-root.conf", f'Dir "{host.root}"; Dir::Etc::Parts "/nonexistent";\n')
    with pytest.raises(HostError, match="apt ignores new"):
        blacklist.apply(host.with_commands(), blacklist.make_plan(host.system, ["new"]))
    assert not host.at(blacklist.PATH).exists()


@pytest.mark.parametrize(
    ("module_package", "arguments", "withheld", "words"),
    [
        (f"linux-modules-nvidia-550-{KERNEL}", {}, True, "Kernel updates, also security fixes, are withheld"),
        (f"linux-modules-nvidia-550-{KERNEL}", {"withhold_kernel": "never"}, False, "will have no driver"),
        (f"linux-modules-nvidia-550-{KERNEL}", {"patterns": ["vim"]}, False, "no package"),
        ("nvidia-dkms-550", {}, False, "nvidia-dkms-550."),
        ("nvidia-dkms-550", {"withhold_kernel": "always"}, True, "Kernel updates"),
    ],
)
def test_the_kernel_stays_with_a_frozen_precompiled_module(host, module_package, arguments, withheld, words):
    host.package(module_package)
    host.package("linux-image-generic")
    host.package("linux-headers-generic")
    result = blacklist_on(host, **arguments)
    assert result["kernel_withheld"] is ("linux-image-generic" in result["withheld"]) is withheld
    assert words in result["msg"]


@pytest.mark.parametrize(
    ("packages", "remedy"),
    [
        (["linux-image-generic", f"linux-headers-{KERNEL}"], "Install linux-headers-generic,"),
        (["linux-image-generic-hwe-22.04", "linux-headers-generic"], "Install linux-headers-generic-hwe-22.04,"),
        (["linux-image-amd64", "linux-image-rt-amd64", "linux-headers-amd64"], "Install linux-headers-rt-amd64,"),
        (["linux-image-6.12-cloud-amd64"], "Install linux-headers-6.12-cloud-amd64,"),
        (["linux-image-6.12.9+bpo-amd64", "linux-image-6.16+unreleased-amd64", "linux-image-6.17-rc2-amd64"], None),
        (["linux-image-amd64", "linux-image-amd64-dbg", "linux-headers-amd64"], None),
        (["linux-image-virtual", "linux-image-extra-virtual", "linux-headers-generic"], None),
        ([f"linux-image-{KERNEL}", f"linux-image-unsigned-{KERNEL}"], None),
    ],
)
def test_dkms_needs_the_headers_to_follow_each_kernel_metapackage(host, packages, remedy):
    host.healthy()
    for name in packages:
        host.package(name)
    result = blacklist_on(host)
    assert result["kernel_withheld"] is bool(remedy)
    assert (remedy or "nvidia-driver-550.") in result["msg"]


@pytest.mark.parametrize("by", ["hold", "pattern", "another-file"])
def test_headers_that_are_kept_back_keep_the_kernel_back(host, by):
    host.healthy().package("linux-image-generic")
    host.package("linux-headers-generic", status="hold ok installed" if by == "hold" else "install ok installed")
    host.write(f"{PARTS}/50local", f'{BLACKLIST}:: "linux-headers-";\n' * (by == "another-file"))
    result = blacklist_on(host, extra_patterns=["linux-headers-"] * (by == "pattern"))
    assert result["kernel_withheld"]
    assert "Let linux-headers-generic be upgraded" in result["msg"]


def test_a_runfiles_module_keeps_the_kernel_back_until_dkms_builds_it(host):
    host.package("linux-image-generic")
    host.library("550.90.07", "/run/nvidia/driver")
    assert not blacklist_on(host)["kernel_withheld"]

    host.library("550.90.07")
    host.module("550.90.07", name="kernel/drivers/video/nvidia.ko")
    result = blacklist_on(host)
    assert result["kernel_withheld"]
    assert "Install dkms and linux-headers-generic, " in result["msg"]
    assert "a new kernel will have no driver" in blacklist_on(host, withhold_kernel="never")["msg"]

    host.package("linux-headers-generic")
    host.write("/var/lib/dkms/nvidia/550.90.07/source/dkms.conf")
    assert not blacklist_on(host)["kernel_withheld"]


@given(
    st.lists(st.sampled_from(["generic", "aws", "amd64", "cloud-amd64", "nvidia-hwe-22.04"]), unique=True), st.data()
)
def test_installing_what_is_named_frees_the_kernel(flavours, data):
    with tempfile.TemporaryDirectory() as root:
        host = HostTree(root).healthy()
        for flavour in flavours:
            for part in data.draw(st.sampled_from([["image"], ["headers"], ["image", "headers"]])):
                host.package(f"linux-{part}-{flavour}")
        plan = blacklist.make_plan(host.system, ["nvidia-"])
        named = re.findall(r"linux-headers-[\w.-]+\w", plan.obstacle.remedy) if plan.obstacle else []
        assert plan.kernel_withheld is bool(named)
        for name in named:
            host.package(name)
        assert not blacklist.make_plan(host.system, ["nvidia-"]).kernel_withheld


def test_a_host_without_apt_is_refused(tmp_path):
    assert "Only hosts that use apt" in run_module("apt_blacklist", root=tmp_path)["msg"]

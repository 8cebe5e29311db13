"""Every layout, on its files."""

import json

import pytest

from support.runtime_layouts import LAYOUTS, SECRET
from support.runtime_node import Node


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


@pytest.fixture
def node(layout, tmp_path):
    return Node(tmp_path, layout.before())


def test_the_facts_name_the_kubelets_runtime(node, layout):
    facts = node.facts()
    assert (facts.name, facts.distribution, facts.problems) == (layout.name, layout.distribution, [])
    assert facts.default_is_nvidia
    assert SECRET not in repr(facts)


def test_a_reset_takes_only_nvidias_entries_and_only_once(node, layout):
    listed = node.facts().config_files
    result = node.run("absent")
    assert result["problems"] == []
    assert node.files() == layout.after()
    assert {change["path"] for change in result["changes"]} <= set(listed)
    assert SECRET not in json.dumps(result)
    if layout.distribution in ("k3s", "rke2"):  # their restart generates the config anew
        node.write({node.facts().config_path: "version = 3\n"})
    again = node.run("absent")
    assert (again["changed"], again["problems"]) == (False, [])


def test_check_mode_tells_what_a_run_then_does(node, layout):
    rehearsal = node.run("absent", check=True)
    assert node.files() == layout.before()
    assert rehearsal["changed"]
    assert rehearsal == node.run("absent")


def test_a_restore_gives_the_start(node, layout):
    saved = node.save()
    assert not node.run("restored", saved=saved)["changed"]
    node.run("absent")
    result = node.run("restored", saved=saved)
    assert result["problems"] == []
    assert node.files() == layout.before()
    assert SECRET not in json.dumps(result)
    assert not node.run("restored", saved=saved)["changed"]


def test_a_restore_keeps_a_later_edit(node):
    saved = node.save()
    changed = [change["path"] for change in node.run("absent")["changes"]]
    note = "# Added later\n"
    edited = {path: note + text for path, text in node.files().items() if path in changed and text[:1] != "{"}
    node.write(edited)
    assert node.run("restored", saved=saved)["problems"] == []
    assert all(node.files()[path].startswith(note) for path in edited)
    assert node.facts().default_is_nvidia
    assert not node.run("restored", saved=saved)["changed"]


def test_the_toolkit_can_be_made_the_default_again(node):
    node.run("absent")
    assert node.run("default")["problems"] == []
    assert node.facts().default_is_nvidia
    assert not node.run("default")["changed"]


def test_a_byte_order_mark_changes_nothing_and_stays(layout, tmp_path):
    def marked(files):
        return {
            path: "\ufeff" * path.endswith((".toml", ".yaml", "daemon.json")) + text for path, text in files.items()
        }

    node = Node(tmp_path, marked(layout.before()))
    saved = node.save()
    assert node.run("absent")["problems"] == []
    assert node.files() == marked(layout.after())
    assert node.run("restored", saved=saved)["problems"] == []
    assert node.files() == marked(layout.before())

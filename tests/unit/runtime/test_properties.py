import tempfile
import tomllib
from pathlib import Path

import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.module_utils._host.runtime import toml
from support.runtime_layouts import CRI, LAYOUTS, ROOT, default, handler, registry
from support.runtime_node import TOOLKIT, Node

words = st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters="\n\t"), max_size=8)
scalars = words | st.integers() | st.booleans() | st.floats(allow_nan=False)
tables = st.recursive(
    st.dictionaries(words, scalars | st.lists(scalars, max_size=3), max_size=3),
    lambda inner: st.dictionaries(words, inner | st.lists(inner, max_size=2), max_size=3),
    max_leaves=6,
)
noise = st.text("[]{}=.,\"'#\\ \nab1-", max_size=30)


@given(tables)
def test_the_nodes_parser_agrees_with_pythons(data):
    text = tomlkit.dumps(data)
    assert toml.loads(text) == tomllib.loads(text)


def test_the_nodes_parser_reads_what_no_writer_makes():
    text = "a = '''\nx''''\nb = \"\"\"y\\\n  z\"\"\"\nc = [ # why\n 0x1F, 1_000,\n]\nd . 'e' = {f.g = -1e3}\n"
    assert toml.loads(text) == tomllib.loads(text)


@given(st.sampled_from(list(LAYOUTS.values())), st.data())
def test_a_damaged_file_raises_nothing_and_is_changed_whole_or_not_at_all(layout, data):
    files = layout.before()
    path = data.draw(st.sampled_from(sorted(files)))
    at = data.draw(st.integers(0, len(files[path])))
    files[path] = files[path][:at] + data.draw(noise) + files[path][at + data.draw(st.integers(0, 20)) :]
    with tempfile.TemporaryDirectory() as folder:
        node = Node(Path(folder), files)
        if node.run("absent")["problems"]:
            assert node.files() == files
        else:
            assert not node.run("absent")["changed"]


@st.composite
def configs(draw):
    """Tables in any order, with comments between them, and the same without NVIDIA."""
    version = draw(st.sampled_from([2, 3, 4]))
    others = [
        handler(version, "runc"),
        handler(version, "kata", "/bin/kata"),
        registry(version),
        "[debug]\nlevel = 'x'\n",
    ]
    others += [f"[{CRI[version]}]\nsandbox_image = 'pause'\n", "[[hooks]]\nname = 'one'\n", "# One\n", "\n  # Two\n\n"]
    parts = [(text, text) for text in others] + [(default(version, "gpu"), default(version, "runc"))]
    parts += [(handler(version, name, TOOLKIT), "") for name in ("gpu", "'nvidia.cdi'")]
    order = draw(st.permutations(parts))
    return tuple(f"version = {version}\n" + "".join(side) for side in zip(*order, strict=True))


@given(configs())
def test_every_other_line_stays_in_any_order_of_tables(pair):
    before, after = pair
    with tempfile.TemporaryDirectory() as folder:
        node = Node(Path(folder), {ROOT: before})
        assert node.run("absent")["problems"] == []
        assert node.files()[ROOT].split() == after.split()
        node.run("restored", saved={ROOT: before})
        assert node.files() == {ROOT: before}

import yaml
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.kube.chart import untemplated_crds

# Where a file lies in a chart, and whether Helm leaves its objects out of the release.
SOURCES = {
    "crds/a.yaml": True,
    "op/crds/a.yaml": True,
    "op/charts/nfd/crds/more/a.yaml": True,
    "op/templates/crds/a.yaml": False,
    "op/charts/nfd/templates/crds.yaml": False,
}
DOCUMENTS = st.lists(st.fixed_dictionaries({"description": st.text() | st.just("a\n---\n# Source: crds/b\n")}))


@given(st.lists(st.tuples(st.sampled_from(sorted(SOURCES)), DOCUMENTS)))
def test_only_the_objects_of_crds_folders_are_taken_from_helms_output(files):
    rendered = "".join(f"---\n# Source: {source}\n{yaml.safe_dump_all(objects)}\n" for source, objects in files)
    assert untemplated_crds(rendered) == [found for source, objects in files if SOURCES[source] for found in objects]

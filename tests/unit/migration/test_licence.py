"""The test pod's command on a vGPU guest, run by a real shell against an nvidia-smi that answers from a list."""

import os
import subprocess

import pytest

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.images import has_licence
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.operator.probes import Probe

SMI = """#!/bin/sh
[ "$1" = -L ] && exit "$LIST_STATUS"
echo "        License Status                    : $(head -n 1 answers)"
[ "$(wc -l <answers)" -gt 1 ] && sed -i 1d answers
"""


@pytest.mark.parametrize(
    ("answers", "list_status", "passes"),
    [
        (["Licensed (Expiry: 2027-1-1 0:0:0 GMT)"], 0, True),
        (["Unlicensed (Unrestricted)", "Licensed"], 0, True),
        (["N/A"], 0, True),
        (["Unlicensed (Restricted)"], 0, False),
        (["Licensed"], 6, False),
    ],
)
def test_a_vgpu_must_get_its_licence(tmp_path, answers, list_status, passes):
    (tmp_path / "nvidia-smi").write_text(SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "answers").write_text("".join(f"{answer}\n" for answer in answers))
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "LIST_STATUS": str(list_status)}
    command = Probe("image", "namespace", licence_timeout=60 if passes else 1).command

    assert (subprocess.run(command, cwd=tmp_path, env=environment, check=False).returncode == 0) == passes


def test_the_charts_empty_defaults_are_no_licence():
    assert not has_licence({"licensingConfig": {"secretName": "", "nlsEnabled": True}})
    assert has_licence({"licensingConfig": {"configMapName": "licensing-config"}})

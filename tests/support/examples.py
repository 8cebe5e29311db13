"""The examples of the modules, the roles and the manual, as playbooks."""

import importlib
import re

import yaml

from support.toolboxes import ROOT


def fenced(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def playbooks():
    """By where they stand. Tasks get the play that a user would put around them."""
    found = {}
    for path in ROOT.glob("plugins/modules/[a-z]*.py"):
        module = importlib.import_module(f"ansible_collections.gpuops.nvidia.plugins.modules.{path.stem}")
        found[path.stem] = yaml.safe_load(module.EXAMPLES)
    for page in (ROOT / "README.md", *ROOT.glob("roles/*/README.md"), *ROOT.glob("docs/*.md")):
        blocks = [block for block in map(yaml.safe_load, fenced(page, "yaml")) if isinstance(block, list)]
        found |= {f"{page.relative_to(ROOT)}:{number}": block for number, block in enumerate(blocks, 1)}
    play = {"hosts": "gpu_nodes", "become": True, "gather_facts": False}
    return {name: block if _is_play(block[0]) else [{**play, "tasks": block}] for name, block in found.items()}


def _is_play(entry):
    return "hosts" in entry or "ansible.builtin.import_playbook" in entry

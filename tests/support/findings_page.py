"""Writes docs/findings.md from the rules: PYTHONPATH=tests:.venv/collections python -m support.findings_page"""

from pathlib import Path

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.checks.catalogue import CATALOGUE
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.pod_selection import MAX_INSPECTED
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.diagnosis.pods import START_SECONDS

PAGE = Path(__file__).resolve().parents[2] / "docs/findings.md"
SECTIONS = {
    "driver": "Driver",
    "runtime": "Container runtime",
    "plugin": "Device plugin",
    "operator": "Operator",
    None: "Access, drain and run",
}
INTRODUCTION = f"""\
<!-- Generated from the rules. To update: PYTHONPATH=tests:.venv/collections python -m support.findings_page -->

# Findings

`diagnose`, `plan` and the playbooks that change something share one set of rules. A finding has an `id`, a `severity`,
a `node` (null for the cluster as a whole), a `layer`, a `summary`, `evidence` and a `fix`. An error fails the playbook,
after its report is written.

## Diagnosing

```sh
make diagnose INVENTORY=hosts.yml                   # the hosts, and the cluster if one is configured
ansible-playbook gpuops.nvidia.diagnose             # without a GPU host in the inventory: the cluster alone
ansible-playbook gpuops.nvidia.diagnose -i hosts.yml --limit gpu-7 -e gpu_diagnose_bundle=true
```

| Variable | Default | Meaning |
|---|---|---|
| `gpu_diagnose_cluster` | `true` | `false` judges only the hosts. |
| `gpu_diagnose_stuck_after` | `120` | Seconds until a Pending or overdue Terminating pod counts as stuck. |
| `gpu_diagnose_bundle` | `false` | Also write a support bundle. |
| `gpu_skip_nodes` | none | Hosts or Nodes to leave out. |

- A symptom is folded under its cause on the same node. The cause lists it in `symptoms` and at the end of its evidence.
- Without `--limit`, GPU Nodes that aren't in the inventory are judged from the cluster. With it, they are left out.
- Events and logs are read for at most {MAX_INSPECTED} pods. Of a pod outside the GPU stack, only a line that shows a
  known fault is quoted.
- An operator's pod that hasn't failed gets {START_SECONDS // 60} minutes to become ready.
- The report's `unseen` says what couldn't be read. The account needs to list Nodes, pods, DaemonSets, events,
  ClusterPolicies and NVIDIADrivers, and to get pods' logs.

The rules have run on built-up facts and in the lab, whose GPUs are stand-ins. None has run on a real GPU.

## Waivers

A refusal marked *waivable* rests on a guess. Its id in `gpu_waive` turns it into a warning, for all nodes of that run.
`diagnose` has no waivers. The tables give each finding's usual severity; one that is less certain or less urgent in
the case at hand is reported lower, and many have a more exact fix.
"""


def cell(text):
    return text.replace("|", "\\|").replace("*", "\\*").replace("NODE_NAME", "NODE").replace("HOST_NAME", "HOST")


def render():
    lines = [INTRODUCTION]
    for layer, title in SECTIONS.items():
        lines += [f"## {title}", "", "| Id | Severity | Cause | Fix |", "|---|---|---|---|"]
        for name, kind in sorted(CATALOGUE.items()):
            if kind.layer == layer:
                severity = kind.severity + (", waivable" if kind.waivable else "")
                lines.append(f"| `{name}` | {severity} | {cell(kind.cause)} | {cell(kind.fix)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())

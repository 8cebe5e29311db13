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

`diagnose` reports what is broken, and a plan what stands against a change. A finding has an `id`, a `severity`, a
`node` (null for the cluster as a whole), a `layer`, a `summary`, `evidence` and a `fix`. An error fails the playbook,
after its report is written: see [the exit status](reports.md#the-exit-status).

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
- A host, a part of one or a cluster that can't be read is an error. The account must list Nodes, pods, DaemonSets,
  ClusterPolicies and NVIDIADrivers. Without events and pods' logs it names fewer causes, as `unseen` says.

The rules have run on built-up facts and in the lab, whose GPUs are stand-ins. None has run on a real GPU.

## Waivers

A refusal marked *waivable* rests on a guess, or on a choice that may be yours. Its id in `gpu_waive` turns it into a
warning, for all nodes of that run. A diagnosis has no waivers. The tables give each finding's usual severity. In the
case at hand it may be another, and many have a more exact fix.
"""


WARNINGS = """\
## Warnings that a run goes past

Nobody reads a warning in a confirmed run. So it goes past only these and what you have waived. Any other is a refusal.
"""


def cell(text):
    return text.replace("|", "\\|").replace("*", "\\*").replace("NODE_NAME", "NODE").replace("HOST_NAME", "HOST")


def render():
    lines = [INTRODUCTION]
    lines += [WARNINGS, "| Id | Why it costs nothing |", "|---|---|"]
    lines += [
        *(f"| `{name}` | {cell(kind.harmless)} |" for name, kind in sorted(CATALOGUE.items()) if kind.harmless),
        "",
    ]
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

"""A stand-in for Argo CD, Flux and k3s's HelmChart, which reconciles a cluster from a folder.

The folder has a subfolder for each app. Its app.yaml gives `namespace`, and may give `chart` (a path), `releaseName`
and Flux's `storageNamespace`. A chart gets values.yaml and then gitops-values.yaml. Without a chart, the other YAML
files are manifests.

Where it departs from the real ones:
- No hook is run. In place of the operator's pre-upgrade hook, every deployment applies the chart's CRDs.
- Each second counts as an interval or a resync, a pending release is left alone, and nothing waits for health.
- Removing a file from k3s's manifests folder prunes its objects. k3s prunes only what is taken out of a file.
- A field that was added by hand stays. Flux's Kustomization removes those that kubectl added.
"""

from lab.owner.kinds import KINDS
from lab.owner.reconciler import Owner

__all__ = ["KINDS", "Owner"]

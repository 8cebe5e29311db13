"""What Argo CD makes of an app."""

from lab.owner.apps import App
from lab.owner.client import identity, is_crd, item


class ArgoCd3(App):
    manager, apply_flags, orphans_when_paused = "argocd-controller", (), False

    def marks(self, wanted, _file):
        group, kind, namespace, name = identity(wanted)
        mark = f"{self.name}:{group}/{kind}:{namespace or self.namespace}/{name}"
        return {} if is_crd(wanted) else {"annotations": {"argocd.argoproj.io/tracking-id": mark}}

    def as_compared(self, wanted):
        """The label that charts set passes for its annotation."""
        live = self.client.get(wanted)
        if live and "app.kubernetes.io/instance" in live["metadata"].get("labels", {}):
            live["metadata"].setdefault("annotations", {}).update(self.marks(wanted, "").get("annotations", {}))
        return live

    def deploy(self, before):
        """What it finds in sync at first sight gets no sync, and so no mark."""
        if before or self.drift():
            super().deploy(before)

    def owners(self):
        source = {"repoURL": "https://git.example/fleet.git", "targetRevision": "HEAD", "path": self.name}
        if self.chart:
            named = {"releaseName": self.release} if "releaseName" in self.settings else {}
            source["helm"] = {"valueFiles": self.values, **named}
        spec = {
            "project": "default",
            "source": source,
            "destination": {"server": "https://kubernetes.default.svc", "namespace": self.namespace},
            "syncPolicy": {"automated": {"prune": True, "selfHeal": True}, "syncOptions": ["CreateNamespace=true"]},
        }
        keys = ("group", "kind", "namespace", "name")
        resources = [{k: v for k, v in zip(keys, identity(each), strict=True) if v} for each in self.objects]
        status = {"resources": resources}
        application = item("argoproj.io/v1alpha1", "Application", self.name, "argocd", spec=spec, status=status)
        application["metadata"]["finalizers"] = ["resources-finalizer.argocd.argoproj.io"]
        return [application]

    def is_paused(self, live):
        automated = live["spec"].get("syncPolicy", {}).get("automated")
        skip = live["metadata"].get("annotations", {}).get("argocd.argoproj.io/skip-reconcile")
        return automated is None or automated.get("enabled") is False or skip in ("1", "t", "T", "true", "True", "TRUE")

    def pausing(self, paused):
        return {"spec": {"syncPolicy": {"automated": {"enabled": not paused}}}}


class ArgoCd2(ArgoCd3):
    def marks(self, wanted, _file):
        return {} if is_crd(wanted) else {"labels": {"app.kubernetes.io/instance": self.name}}

    def pausing(self, paused):
        return {"spec": {"syncPolicy": {"automated": None if paused else {"prune": True, "selfHeal": True}}}}

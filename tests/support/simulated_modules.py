"""Our host modules on a simulated host.

Each module's own `main` runs, with its argument spec and its handling of refusals, and so does all of
container_runtime. Only the functions that need apt or a kernel are replaced, by those of a class below.
"""

import importlib
import os
import shutil
from contextlib import ExitStack
from unittest import mock

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ansible_collections.gpuops.nvidia.plugins.module_utils._host import facts
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.change import adapter, guards
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.change.problems import Problem, refuse
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.patch import model
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.runtime import read_runtime
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.system import HostError, System
from ansible_collections.gpuops.nvidia.plugins.module_utils._host.turn import read_token
from support import builders as b
from support.simulated_host import CONFIG, KERNEL, NEW_KERNEL

_SAVED = "/var/lib/gpuops-nvidia/snapshot/files"
_PACKAGES = {"driver": "nvidia-driver-570", "toolkit": "nvidia-container-toolkit"}


class Simulation:
    def __init__(self, host):
        self.host = host

    def _present(self, components):
        has = {"driver": self.host.state.installed, "toolkit": self.host.has_toolkit}
        return [component for component in components if has[component]]

    def _disrupt(self, step, **changes):
        self.host.note(step)
        self.host.change(**changes)

    def _refuse_in_use(self, required):
        if required.drained and self.host.state.facts.get("gpu_processes") and not required.allow_host_processes:
            refuse([Problem("gpu-in-use", "Processes hold a GPU open.", [], "Stop them.")])

    def _report(self, changed, reboots, **more):
        reboot = bool(reboots or self.host.state.reboot_owed)
        return {"changed": bool(changed), "reboot_required": reboot, "boot_id": self.host.boot_id, **more}

    def _prove_driver(self):
        if not self.host.driver_works:
            raise HostError("The host driver doesn't work.")


class Facts(Simulation):
    def gather(self, system, _timeout, _count_fixes):
        host, state = self.host, self.host.state
        kinds = self._present(_PACKAGES)
        summary = state.snapshot and {"format": 1, "driver_version": state.snapshot["installed"], "size": 1}
        found = b.facts(
            host.name,
            boot_id=host.boot_id,
            install_method="apt" if state.installed else "none",
            install_methods=["apt"] if state.installed else [],
            versions__loaded=state.loaded,
            versions__on_disk=state.installed,
            versions__library=state.installed,
            mismatch=bool(state.loaded and state.installed and state.loaded != state.installed),
            modules_loaded=["nvidia", "nvidia_uvm"] if state.loaded else [],
            packages=[b.package(_PACKAGES[kind], kind, state.installed or "1.17.8-1") for kind in kinds],
            toolkit_version="1.17.8" if host.has_toolkit else None,
            kernel__running=state.kernel,
            kernel__next=state.boots_once or state.default_kernel,
            kernel__next_has_module=bool(state.installed),
            kernel__next_module_version=state.installed,
            smi__status="ok" if host.driver_works else "mismatch" if state.installed else "missing",
            turn=read_token(system),
            runtime=facts.plain(read_runtime(system)),
            snapshot=summary
            and {**summary, "created": "2026-01-01T00:00:00Z", "kernel_upgrades_paused": state.kernel_paused},
        )
        return b.changed(found, **state.facts)


class Purge(Simulation):
    def rehearse(self, _system, options):
        going = self._present(options.components)
        packages = [_PACKAGES[component] for component in going]
        found = {"packages": packages, "runfile": None, "left_alone": [], "reset_runtime": bool(going)}
        return {**found, "changed": False, "problems": []}

    def purge(self, system, options, required, check_mode):
        refuse(guards.identity_problems(system, required.boot_id))
        going, plan = self._present(options.components), self.rehearse(system, options)
        if going:
            self._refuse_in_use(required)
        if "toolkit" in going and required.runtime_reset:
            refuse(guards.runtime_problems(read_runtime(system)))
        if going and not check_mode:
            self.host.set_toolkit(self.host.has_toolkit and "toolkit" not in going)
            self._disrupt("purge", reboot_owed=True, **({"installed": None} if "driver" in going else {}))
        return {**plan, **self._report(going, going), "resumed": False}

    def prove_purged(self, _system, components, _timeout):
        if self._present(components) or ("driver" in components and self.host.state.loaded):
            raise HostError("The host isn't clean after the purge.")


class Snapshot(Simulation):
    def save(self, _system, options, refresh, check_mode, pauses):
        state = self.host.state
        now = {"installed": state.installed, "toolkit": self.host.has_toolkit, "components": list(options.components)}
        whole = len(self._present(options.components)) == len(options.components) and not state.reboot_owed
        take = state.snapshot is None or (refresh and whole and state.snapshot != now)
        if take and not check_mode:
            self.host.write(_SAVED + CONFIG, self.host.path(CONFIG).read_text())
            self.host.change(snapshot=now)
        pause = pauses and "driver" in options.components and not state.kernel_paused
        if pause and not check_mode:
            self.host.change(kernel_paused=True)
        return {"changed": take or pause}

    def rehearse_restore(self, _system, _options):
        snapshot = self.host.state.snapshot
        found = {"exists": True, "components": snapshot["components"]} if snapshot else {"exists": False}
        return {**found, "changed": False, "packages": [], "problems": []}

    def restore(self, system, _options, boot_id, check_mode):
        refuse(guards.identity_problems(system, boot_id))
        state = self.host.state
        if state.snapshot is None:
            refuse([Problem("snapshot-missing", "This host has no snapshot.", [], "Install the driver.")])
        driver = state.snapshot["installed"] != state.installed
        changed = driver or state.snapshot["toolkit"] != self.host.has_toolkit
        if changed and not check_mode:
            self.host.set_toolkit(state.snapshot["toolkit"])
            self._disrupt("restore", installed=state.snapshot["installed"], reboot_owed=driver or state.reboot_owed)
        return self._report(changed, driver, saved_dir=str(self.host.path(_SAVED)))

    def prove_restored(self, _system, _timeout):
        self._prove_driver()

    def discard(self, _system, check_mode):
        exists = self.host.state.snapshot is not None
        if exists and not check_mode:
            self.host.change(snapshot=None, kernel_paused=False)
            shutil.rmtree(self.host.path(_SAVED))
        return {"changed": exists}


class Repair(Simulation):
    def rehearse_repair(self, system, target, _options):
        moves = bool(target and target != self.host.state.installed)
        install = [f"{_PACKAGES['driver']}={target}"] * moves
        return {**self._report(False, moves, install=install, remove=[]), "problems": []}

    def repair(self, system, target, options, required, check_mode):
        refuse(guards.identity_problems(system, required.boot_id))
        plan = self.rehearse_repair(system, target, options)
        self._refuse_in_use(required)
        if plan["install"] and not check_mode:
            self._disrupt("change of version", installed=target, reboot_owed=True)
        return {**plan, "changed": bool(plan["install"])}

    def download(self, _system, target, _options):
        if self.host.state.mirror_down:
            raise HostError(f"apt cannot download {target}.")
        return {"changed": False}

    def prove_repaired(self, _system, _target, _timeout):
        self._prove_driver()


class Patch(Simulation):
    """One new kernel is on offer."""

    def _planned(self, request):
        state = self.host.state
        now = {"kernel_before": state.kernel, "driver_before": state.installed, "driver": state.installed}
        if request.scope == "reboot" or state.kernel == NEW_KERNEL:
            return model.Patch(
                **now, kernel=state.kernel, reboot=("the scope is reboot",) * (request.scope == "reboot")
            )
        image = model.Change(f"linux-image-{NEW_KERNEL}", None, "1")
        return model.Patch(**now, kernel=NEW_KERNEL, changes=(image,), reboot=("a newer kernel",))

    @property
    def _left(self):
        state = self.host.state
        if state.patch == "reverted":
            return "confirm" if state.kernel == KERNEL else "revert"
        return state.patch and ("confirm" if state.kernel == NEW_KERNEL else "install")

    def rehearse(self, _system, request, _options):
        return {"patch": facts.plain(self._planned(request)), "unfinished": self._left, "problems": []}

    def confirm_earlier(self, system, _timeout):
        return self._left == "confirm" and self.confirm(system)["changed"]

    def download(self, _system, _request, _options, _kernel, _allow_stale_lists):
        if self.host.state.mirror_down:
            raise HostError("apt cannot download the updates.")
        return {}

    def install(self, system, request, _options, _kernel, required):
        refuse(guards.identity_problems(system, required.boot_id))
        self._refuse_in_use(required)
        if changes := self._planned(request).changes:
            self._disrupt("patch", patch="installed")
        if changes and self.host.state.build_fails:
            error = HostError("dkms failed.")
            error.go_back = True
            raise error
        self.host.change(boots_once=NEW_KERNEL if changes else None)
        return self._report(changes, self._planned(request).reboot)

    def revert(self, _system, _options):
        if changed := self.host.state.patch == "installed":
            self._disrupt("way back", patch="reverted", boots_once=None)
        return self._report(changed, self._left == "revert")

    def verify(self, _system, _timeout):
        if self._left not in ("", "confirm"):
            raise HostError("The host runs the wrong kernel.")
        if (state := self.host.state).installed:
            self._prove_driver()
        return {"boot_id": self.host.boot_id, "kernel": state.kernel, "driver": state.installed}

    def confirm(self, _system):
        if changed := bool(self.host.state.patch):
            self.host.change(patch="", default_kernel=self.host.state.kernel)
        return {"changed": changed}


class Toolkit(Simulation):
    def rehearse(self, _system, _wanted, _oldest):
        packages = [] if self.host.has_toolkit else [_PACKAGES["toolkit"]]
        return {"changed": bool(packages), "offered": True, "packages": packages, "problems": []}

    def provide(self, system, wanted, oldest, download_only, _lock_timeout):
        plan = self.rehearse(system, wanted, oldest)
        if plan["changed"] and not download_only:
            self._disrupt("installation of the toolkit")
            self.host.set_toolkit(True)
        return plan


_SIMULATIONS = {
    "apt_blacklist": Simulation,
    "nvidia_driver_facts": Facts,
    "nvidia_driver_purge": Purge,
    "nvidia_driver_snapshot": Snapshot,
    "nvidia_driver_repair": Repair,
    "nvidia_host_patch": Patch,
    "nvidia_container_toolkit": Toolkit,
    "container_runtime_step": Simulation,
    "host_turn": Simulation,
}


class _Exit(BaseException):
    pass


def _module_class(given):
    class Module:
        """What our modules use of AnsibleModule, which would change the worker's locale and write to its syslog."""

        check_mode = given["_ansible_check_mode"]

        def __init__(self, argument_spec, **_options):
            own = {name: value for name, value in given.items() if not name.startswith("_ansible_")}
            checked = ArgumentSpecValidator(argument_spec).validate(own)
            if checked.error_messages:
                self.fail_json(msg="; ".join(checked.error_messages))
            self.params = checked.validated_parameters

        def exit_json(self, **result):
            raise _Exit(result)

        def fail_json(self, **result):
            raise _Exit({**result, "failed": True})

    return Module


def run_module(host, full_name, arguments, environment):
    name = full_name.rpartition(".")[2]
    if name == "ping":
        return {"ping": "pong"}
    if name not in _SIMULATIONS:
        return {"failed": True, "msg": f"A simulated host can't run {full_name}."}
    if environment and not arguments["_ansible_check_mode"]:  # in a turn
        host.wait_if_paused(name)
    module, simulation = importlib.import_module(full_name), _SIMULATIONS[name](host)
    replaced = {name: getattr(simulation, name) for name in vars(type(simulation)) if not name.startswith("_")}
    config = host.path(CONFIG).read_text()
    with ExitStack() as patches:
        patches.enter_context(host.folder.with_suffix(".lock").open("w"))  # tells a test that a module is at work
        patches.enter_context(mock.patch.multiple(module, AnsibleModule=_module_class(arguments), **replaced))
        patches.enter_context(mock.patch.dict(os.environ, environment))
        for user in (module, adapter):
            patches.enter_context(mock.patch.object(user, "System", lambda *_: System(root=str(host.folder))))
        try:
            module.main()
        except _Exit as end:
            if host.path(CONFIG).read_text() != config:
                host.note("change of the runtime")
            return end.args[0]

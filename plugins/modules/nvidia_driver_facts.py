#!/usr/bin/python
# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_driver_facts
short_description: Gather facts about a host's NVIDIA driver, GPUs and container runtime
version_added: 0.1.0
description:
  - Reads how the driver was installed, which versions are loaded and on disk, and what could break them.
  - Changes nothing, and does not fail on a host that is broken or has no GPU. Only root sees everything.
author: gpuops.nvidia contributors (!UNKNOWN)
options:
  root:
    description:
      - Where the host's files are, such as a mounted image or a debug pod's C(/host).
      - With any other value than V(/), no command runs.
    type: path
    default: /
  timeout:
    description: How many seconds C(nvidia-smi) gets before it is cut off.
    type: float
    default: 20
  count_fixes:
    description: Whether to ask apt for the security fixes that our blacklist withholds. That can take seconds.
    type: bool
    default: false
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
  diff_mode:
    description: Returns a diff.
    support: N/A
    details: This module changes nothing.
  facts:
    description: Returns C(ansible_facts).
    support: full
notes:
  - C(nvidia-smi) is not run while the kernel module isn't loaded, because it would load it.
  - It reads the last 1 MiB of C(kern.log) and of Fabric Manager's log, and 4 MiB of each of apt's 13 newest histories.
    A configuration file over 4 MiB, or a package database over 64 MiB, is reported as unread.
"""

EXAMPLES = r"""
- name: Read the driver's state
  gpuops.nvidia.nvidia_driver_facts:
  become: true

- name: Stop if an upgrade has split the driver
  ansible.builtin.assert:
    that: not ansible_facts.nvidia_driver.mismatch
    fail_msg: "The versions differ: {{ ansible_facts.nvidia_driver.versions | to_json }}"

- name: Look into a machine image
  gpuops.nvidia.nvidia_driver_facts:
    root: /mnt/image
"""

RETURN = r"""
ansible_facts:
  description: The facts.
  type: dict
  returned: always
  contains:
    nvidia_driver:
      description: The state of the driver. What is unknown or absent is null. Times are seconds since 1970.
      type: dict
      contains:
        install_method:
          description: >-
            V(none), V(apt), V(runfile), V(operator), V(mixed) for more than one, or V(unknown) if the packages
            couldn't be read.
          type: str
        install_methods:
          description: Each of V(apt), V(runfile) and V(operator) that was found.
          type: list
          elements: str
        versions:
          description: Upstream version strings.
          type: dict
          contains:
            loaded:
              description: The module in the running kernel.
              type: str
            on_disk:
              description: The host's module file for the running kernel.
              type: str
            library:
              description: The host's NVML, or the operator's if the host has none.
              type: str
            operator:
              description: The NVML of the operator's driver container.
              type: str
            fabric_manager:
              description: The installed Fabric Manager package.
              type: str
        mismatch:
          description: Whether the loaded module and the library differ.
          type: bool
        module_type:
          description: V(open) or V(proprietary), of the loaded module or else of the packages.
          type: str
        modules_loaded:
          description: >-
            Which of C(nvidia*), C(nouveau), C(nova*), C(nvgpu), C(gdrdrv), C(ib_umad) and C(mlx5_core) are loaded.
          type: list
          elements: str
        module_options:
          description: For each NVIDIA module, the list of its C(KEY=VALUE) options in C(modprobe.d).
          type: dict
        module_blocks:
          description: >-
            The entries in C(modprobe.d) and on the kernel's command line that stand against C(nvidia) or
            C(nvidia_uvm), each with C(module), C(source), C(line) and what it C(stops). That is V(autoload),
            V(modprobe), V(kernel) for any way of loading it, or V(device) if another driver gets the GPU.
          type: list
          elements: dict
        packages:
          description: >-
            NVIDIA's packages, each with C(name), C(arch), C(version), C(state) as dpkg words it, C(held), C(auto) and
            C(kind). The kind is V(driver), V(toolkit), V(kernel), V(platform), V(repository), V(cuda-meta),
            V(cuda-toolkit), V(tool) or V(unknown).
          type: list
          elements: dict
        toolkit_version:
          description: The version of the host's container toolkit.
          type: str
        dpkg_broken:
          description: The names of all packages that are only partly installed.
          type: list
          elements: str
        dpkg_interrupted:
          description: Whether dpkg is running or was cut off.
          type: bool
        gpus:
          description:
            - The GPUs on the PCI bus, each with C(address), C(device_id) such as V(0x2330), the bound C(driver),
              C(name), C(uuid), C(serial), C(part_number), C(vbios), whether it C(responds) on the bus, C(mig_mode) and
              C(mig_pending) (V(enabled) or V(disabled)), C(mig_devices), a list of profiles, and C(health).
            - C(health) is null without an answer from C(nvidia-smi -q), and so is each field that the driver lacks.
            - Its counts are C(ecc_uncorrectable) since the last reset, C(ecc_uncorrectable_ever), C(remapped_rows),
              C(retired_pages) and C(nvlinks_up).
            - Its flags are C(remap_pending), C(remap_failed), C(retirement_pending), C(repair_pending),
              C(unrepairable) and C(sram_threshold_exceeded).
            - In the driver's words it has C(recovery_action), C(fabric_state), C(fabric_status), and the lists
              C(fabric_faults) and C(slowdown).
          type: list
          elements: dict
        nvswitch:
          description: The number of NVSwitches on the PCI bus.
          type: int
        nvlink_disabled:
          description: Whether the loaded module has NVLink switched off.
          type: bool
        nvlink5:
          description: Whether the host has NVLink 5 switches, which are not on the PCI bus.
          type: bool
        smi:
          description: What C(nvidia-smi) answered. On a host without one, that of the operator's driver is asked.
          type: dict
          contains:
            status:
              description: >-
                V(ok), V(absent), V(not-run) under O(root), V(not-loaded), V(mismatch), V(smi-mismatch),
                V(library-missing), V(permission), V(gpu-lost), V(unknown-error), V(no-devices), V(inforom-corrupt),
                V(power-cable), V(interrupt-fault), V(timeout) or V(failed).
              type: str
            rc:
              description: Its exit status.
              type: int
            message:
              description: Its complaint.
              type: str
            addresses:
              description: The GPUs that the complaint names.
              type: list
              elements: str
            library_version:
              description: The library that a mismatch names, cut to two parts.
              type: str
            driver_version:
              description: The driver in its banner.
              type: str
            cuda_version:
              description: The CUDA version in its banner.
              type: str
            licensed:
              description: Whether a vGPU guest has its licence.
              type: bool
            unanswered:
              description: The questions about the GPUs' health that hung.
              type: list
              elements: str
        gpu_processes:
          description: >-
            The C(pid) and C(name) of processes outside Kubernetes that hold a GPU open, without NVIDIA's daemons.
          type: list
          elements: dict
        gpu_pods:
          description: >-
            The pods that hold one of NVIDIA's devices open, NVIDIA's own among them. Each has C(uid), C(namespace) and
            C(name), which are empty if the host doesn't tell, and C(processes) with C(pid) and C(name).
          type: list
          elements: dict
        kernel:
          description: The kernels, by release.
          type: dict
          contains:
            running:
              description: The running one.
              type: str
            next:
              description: GRUB's default, or else the newest.
              type: str
            installed:
              description: Those in C(/boot), oldest first.
              type: list
              elements: str
            next_has_module:
              description: Whether the next kernel has an NVIDIA module on the host.
              type: bool
            next_module_version:
              description: That module's version.
              type: str
            next_headers_installed:
              description: Whether the next kernel's headers are installed.
              type: bool
            next_headers_available:
              description: Whether apt's lists offer them. Null if the lists are missing or compressed.
              type: bool
        initramfs:
          description: >-
            Of the next kernel's image, whether it is C(older_than_module). If the loaded module isn't the one on disk,
            also C(has_module) and C(module_version).
          type: dict
        dkms:
          description: >-
            NVIDIA's entries in DKMS, each with C(module), C(version), C(kernel), C(state) (V(added), V(built),
            V(installed), V(installed-weak) or V(broken)) and, if the driver is unwell, whether the installed file
            C(differs) from the built one.
          type: list
          elements: dict
        kernel_log:
          description:
            - Events of this boot, each with C(id), C(line), C(count), C(details), and whether it was C(cleared) by a
              reload of the module or the GPU's recovery.
            - The ids are V(api-mismatch) (with the details C(client) and C(module)), V(legacy-gpu) (C(branch)),
              V(needs-proprietary), V(needs-open), V(bound-to-other-driver) (C(driver)) and V(signature-rejected).
            - Those with an C(address) are V(gpu-lost), V(init-failed), V(no-response), V(bar-invalid),
              V(bar-unassigned), V(sxid) (C(code), C(severity)) and V(xid) (C(code), and C(severity), C(cause),
              C(bits) or C(action) where the line has one).
          type: list
          elements: dict
        kernel_lines:
          description: >-
            This boot's lines from NVIDIA's modules and about its devices, without the routine ones of the PCI scan.
            Of more than 200, the first and the last 100.
          type: list
          elements: str
        fabric_manager:
          description: >-
            Whether the service is C(installed), its C(state) as systemd words it, and, unless it is active, the events
            in its C(log). Their ids are V(version-mismatch) (with the details C(client), the manager, and C(module))
            and V(no-switch).
          type: dict
        runtime:
          description: The container runtime that the kubelet uses.
          type: dict
          contains:
            name:
              description: V(containerd), V(cri-o) or V(docker).
              type: str
            distribution:
              description: V(generic), or the Kubernetes distribution that brings the runtime.
              type: str
            socket:
              description: Its socket.
              type: str
            service:
              description: The systemd unit that runs it.
              type: str
            config_path:
              description: Its main configuration file.
              type: str
            config_files:
              description: That file and its drop-ins.
              type: list
              elements: str
            config_version:
              description: The version of containerd's format.
              type: int
            default_handler:
              description: The handler of pods without a RuntimeClass.
              type: str
            settings_path:
              description: The config file of k3s or RKE2, whether it exists or not.
              type: str
            default_unexplained:
              description: Whether k3s or RKE2 gets its default handler from somewhere other than C(config_files).
              type: bool
            default_is_nvidia:
              description: Whether that is one of NVIDIA's.
              type: bool
            handlers:
              description: >-
                NVIDIA's handlers, each with C(name), C(binary), C(binary_exists), C(owner) (V(host) or V(operator)) and
                C(file).
              type: list
              elements: dict
            enable_cdi:
              description: containerd's setting of that name. Null if no file has it.
              type: bool
            cdi_specs:
              description: NVIDIA's CDI specs, each with C(path), C(kind), C(missing_paths) and C(owner).
              type: list
              elements: dict
            hooks:
              description: NVIDIA's OCI hooks, each with C(path), C(binary), C(binary_exists) and C(owner).
              type: list
              elements: dict
            docker:
              description: Docker's C(default) and C(handlers), if it is there.
              type: dict
            managed_by:
              description: Another tool that writes the configuration.
              type: str
            systemd_cgroup:
              description: Whether systemd manages the containers' cgroups.
              type: bool
            cgroup_drivers:
              description: V(systemd) or V(cgroupfs), for containerd's default handler and each of NVIDIA's.
              type: dict
            kubelet_cgroup_driver:
              description: The one that the kubelet's flags or config name.
              type: str
            toolkit_config:
              description: >-
                The host toolkit's C(config.toml), with C(path), the C(error) that keeps it from being parsed, C(mode),
                C(no_cgroups), C(accepts_mounts), a C(container_ldconfig) that no feature allows, and the C(dead_paths).
              type: dict
            toolkit_env:
              description: What the operator's toolkit must be told about this runtime.
              type: dict
            restricts_envvar:
              description: Whether the host's toolkit ignores C(NVIDIA_VISIBLE_DEVICES) in unprivileged containers.
              type: bool
            problems:
              description: What stands in the way of a change, each with C(id), C(summary), C(evidence) and C(fix).
              type: list
              elements: dict
        unattended_upgrades:
          description: What unattended-upgrades may do and has done.
          type: dict
          contains:
            enabled:
              description: Whether it is installed and switched on.
              type: bool
            blacklist:
              description: Its patterns, as apt merges them.
              type: list
              elements: str
            invalid:
              description: The patterns that are no regular expressions.
              type: list
              elements: str
            uncovered:
              description: Installed driver packages that are neither blacklisted nor held. Null if that is unknown.
              type: list
              elements: str
            kernel_withheld:
              description: Whether all installed kernel packages are blacklisted or held.
              type: bool
            upgrades:
              description: >-
                The last 20 changes of driver packages, oldest first. Each has C(date) as logged, C(time),
                C(unattended), the C(command) without its arguments, C(from_version), C(to_version), C(completed), and
                C(packages) with C(name), C(from_version) and C(to_version).
              type: list
              elements: dict
        snapshot:
          description: >-
            The rollback snapshot on this node, with C(format), C(created), C(driver_version), C(size) and
            C(kernel_upgrades_paused).
          type: dict
        snapshot_paths:
          description: What discarding the snapshot would delete. One that has lost its manifest shows only here.
          type: list
          elements: str
        turn:
          description: The token of the last turn that a playbook took on this host. Empty before the first.
          type: str
        platform:
          description: V(generic), V(dgx), V(jetson) or V(vgpu).
          type: str
        os:
          description: The C(id) and C(version_id) of C(os-release).
          type: dict
        arch:
          description: The architecture, such as V(x86_64).
          type: str
        secure_boot:
          description: Whether Secure Boot is on.
          type: bool
        inotify:
          description: The kernel's C(max_user_instances) and C(max_user_watches).
          type: dict
        hostname:
          description: The host's name.
          type: str
        machine_id:
          description: The ID of this installation.
          type: str
        boot_id:
          description: The ID of this boot, which the Node object shows too.
          type: str
        boot_time:
          description: When the host started.
          type: int
        systemd_reload_time:
          description: When systemd last loaded its units, at boot or by C(daemon-reload).
          type: int
        pending:
          description:
            - C(withheld_fixes) lists the packages with a security fix in apt's lists that only our blacklist keeps from
              unattended-upgrades. It is null without O(count_fixes).
            - C(reboot_request) says in words that a package has asked for a reboot, or is null.
          type: dict
        unread:
          description: For each part that could not be read, the reason. Its values are then empty.
          type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.facts import gather
from ..module_utils._host.system import System


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "root": {"type": "path", "default": "/"},
            "timeout": {"type": "float", "default": 20},
            "count_fixes": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    system = System(module, module.params["root"])
    if not module.params["root"] or not system.is_dir("/"):
        module.fail_json(msg=f"root must be a folder, and '{module.params['root']}' is none")
    if not 0 < module.params["timeout"] <= 3600:
        module.fail_json(msg="timeout must be more than 0 and at most 3600 seconds")
    module.exit_json(
        changed=False,
        ansible_facts={"nvidia_driver": gather(system, module.params["timeout"], module.params["count_fixes"])},
    )


if __name__ == "__main__":
    main()

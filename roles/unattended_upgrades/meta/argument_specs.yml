---
argument_specs:
  main:
    short_description: Keep unattended-upgrades off the NVIDIA driver
    description:
      - Blacklists the driver's packages in one apt drop-in, and says which updates are withheld.
      - Needs root. Installs nothing, restarts nothing and never reloads systemd.
    author: gpuops.nvidia contributors
    options:
      unattended_upgrades_patterns:
        description:
          - Regular expressions, matched from the start of a package's name, to use in place of the built-in list.
          - If empty, every known family of driver and container toolkit packages is covered.
        type: list
        elements: str
        default: []
      unattended_upgrades_extra_patterns:
        description: Further regular expressions.
        type: list
        elements: str
        default: []
      unattended_upgrades_withhold_kernel:
        description:
          - Whether kernel updates are withheld too.
          - V(auto) does so on hosts where a new kernel would get no NVIDIA module, and says what would change that.
        type: str
        choices: [auto, always, never]
        default: auto
      unattended_upgrades_state:
        description: V(absent) removes the drop-in.
        type: str
        choices: [present, absent]
        default: present

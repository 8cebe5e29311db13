"""A real virtual machine, for what a container can't show: GRUB, kernels, loaded modules and reboots."""

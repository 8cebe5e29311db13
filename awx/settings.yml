---
# What must exist in AWX already.
awx_organization: Default
awx_inventory: GPU nodes
awx_machine_credential: GPU nodes
awx_cluster_credential: GPU cluster  # of the type "OpenShift or Kubernetes API Bearer Token"

# The repository whose root is a copy of this folder, and the image built from execution-environment.yml.
awx_project_url: ""
awx_project_branch: main
awx_project_credential: ""
awx_image: ""
awx_image_credential: ""

awx_prefix: GPU  # starts the name of everything that load.yml makes
awx_approval_timeout: 86400
awx_forks: 20
awx_diagnose_schedule: DTSTART:20260101T060000Z RRULE:FREQ=DAILY;INTERVAL=1
awx_patch_schedule: DTSTART:20260101T010000Z RRULE:FREQ=DAILY;INTERVAL=1
awx_patch_enabled: false  # it reboots nodes unasked, so set gpu_window in the inventory first

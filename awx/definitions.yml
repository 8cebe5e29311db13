---
# An answer overrides the inventory, even an empty one. Surveys have no booleans, so switches are strings.
awx_questions:
  confirm: &confirm
    variable: gpu_confirm
    question_name: Go ahead?
    question_description: With false, the job stops after its plan.
    type: multiplechoice
    choices: ["false", "true"]
    default: "false"
    required: true
  driver_version: &driver_version
    variable: gpu_driver_version
    question_name: The operator's driver version
    question_description: Such as 580.126.20. A first migration needs it. Empty keeps the one that the operator runs.
    type: text
    required: false
  max_unavailable: &max_unavailable
    variable: gpu_max_unavailable
    question_name: Nodes out of service at once
    question_description: A number, or a percentage of the GPU nodes.
    type: text
    default: "1"
    required: true
  skip_nodes: &skip_nodes
    variable: gpu_skip_nodes
    question_name: Nodes to leave alone
    question_description: Names, with commas or line breaks between them.
    type: textarea
    required: false
  stop_after: &stop_after
    variable: gpu_stop_after
    question_name: Start no further node after
    question_description: A duration such as 90m, counted for each job, or an ISO 8601 moment.
    type: text
    required: false
  on_failure: &on_failure
    variable: gpu_on_failure
    question_name: When a node fails
    question_description: The run stops either way. With rollback, that node first returns to its host driver.
    type: multiplechoice
    choices: [stop, rollback]
    default: stop
    required: true

# One for each playbook. Only prepare is sliced: the others judge or pace the cluster as a whole.
awx_job_templates:
  - playbook: prepare
    description: Keep unattended-upgrades off the driver
    needs_cluster: false
    slices: "{{ awx_prepare_slices }}"
    survey:
      - variable: unattended_upgrades_state
        question_name: Protection
        question_description: With absent, unattended-upgrades may move the driver again.
        type: multiplechoice
        choices: [present, absent]
        default: present
        required: true
  - playbook: diagnose
    description: Name the broken layer on each node
    survey: [*skip_nodes]
  - playbook: plan
    description: Say what migrate would do or refuse
    survey: [*driver_version, *max_unavailable, *skip_nodes]
  - playbook: migrate
    description: Hand the nodes to the GPU Operator in turn
    survey: [*confirm, *driver_version, *max_unavailable, *skip_nodes, *stop_after, *on_failure]
  - playbook: rollback
    description: Return nodes to their host drivers
    survey: [*confirm, *max_unavailable, *skip_nodes, *stop_after]
  - playbook: verify
    description: Prove that each node serves its GPUs
    survey: [*skip_nodes]
  - playbook: discard_snapshots
    description: Give up the way back, and let kernel upgrades go on
    survey: [*confirm, *skip_nodes]
  - playbook: repair
    description: Cure host-driver nodes, or change their driver version
    survey:
      - *confirm
      - variable: gpu_host_driver_version
        question_name: The hosts' new driver version
        question_description: Empty only cures.
        type: text
        required: false
      - *max_unavailable
      - *skip_nodes
      - *stop_after
  - playbook: install
    description: Install the operator on clean nodes, or change its release
    survey:
      - *confirm
      - variable: gpu_operator_chart_version
        question_name: The chart's version
        question_description: Such as v26.3.3. Empty keeps the installed one.
        type: text
        required: false
      - *driver_version
  - playbook: device_plugin
    description: Install the standalone device plugin, layer by layer
    survey: [*confirm, *max_unavailable, *skip_nodes]
  - playbook: driver_groups
    description: Give each node group its own driver
    survey: [*confirm, *max_unavailable]
  - playbook: upgrade_driver
    description: Move the operator's nodes to a new driver version
    survey:
      - *confirm
      - variable: gpu_driver_version
        question_name: The operator's driver version
        question_description: Such as 580.126.20.
        type: text
        required: true
      - *max_unavailable
  - playbook: fail_workflow
    description: End a workflow's failure path, so that the workflow counts as failed
    needs_cluster: false
    survey: []

# A node names only nodes further down. The survey's answers reach every job, so gpu_confirm isn't among them.
awx_workflow:
  name: migration
  description: Plan, migrate one node and then the rest, with an approval before each, and verify
  survey: [*driver_version, *max_unavailable, *skip_nodes, *stop_after, *on_failure]
  nodes:
    - {id: plan, playbook: plan, success: [approve-canary], failure: [diagnose]}
    - {id: approve-canary, approval: "Read the plan. Migrate the first node?", success: [canary]}
    - id: canary
      playbook: migrate
      limit: "{{ awx_canary }}"
      answers: {gpu_confirm: "true"}
      success: [approve-rest]
      failure: [diagnose]
    - {id: approve-rest, approval: "Try your workloads on the first node. Migrate the rest?", success: [rest]}
    - {id: rest, playbook: migrate, answers: {gpu_confirm: "true"}, success: [verify], failure: [diagnose]}
    - {id: verify, playbook: verify, failure: [diagnose]}
    - {id: diagnose, playbook: diagnose, always: [failed]}
    - {id: failed, playbook: fail_workflow}

awx_schedules:
  - {name: scheduled diagnose, playbook: diagnose, rrule: "{{ awx_diagnose_schedule }}"}

---
# No question but the first has a default, since that would beat the inventory. A blank leaves the inventory's value.
# Surveys have no booleans, so switches are strings.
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
    question_description: Such as 580.126.20. Blank for the inventory's, or else the one that the operator runs.
    type: text
    required: false
  max_unavailable: &max_unavailable
    variable: gpu_max_unavailable
    question_name: Nodes out of service at once
    question_description: A number, or a percentage of the GPU nodes. Blank for the inventory's, or else 1.
    type: text
    required: false
  skip_nodes: &skip_nodes
    variable: gpu_skip_nodes
    question_name: Further nodes to leave alone
    question_description: Names, with commas or line breaks between them. Those in the inventory are left alone too.
    type: textarea
    required: false
  stop_after: &stop_after
    variable: gpu_stop_after
    question_name: Begin no further drain after
    question_description: A duration such as 90m, counted for each job, or an ISO 8601 moment.
    type: text
    required: false
  window: &window
    variable: gpu_window
    question_name: When a drain may begin
    question_description: Such as Sat,Sun 01:00-05:00 Europe/Berlin, one on each line. Blank for the inventory's, or else any time.
    type: textarea
    required: false
  on_busy: &on_busy
    variable: gpu_on_busy
    question_name: When a node runs jobs that must finish
    question_description: With wait, it is cordoned until they have. With defer, it is left for a later job.
    type: multiplechoice
    choices: [wait, defer]
    required: false
  on_failure: &on_failure
    variable: gpu_on_failure
    question_name: When a node fails
    question_description: The run stops either way. With rollback, that node first goes back, where it can.
    type: multiplechoice
    choices: [stop, rollback]
    required: false
  canary: &canary
    variable: gpu_canary
    question_name: Only the first node?
    question_description: The plan names it.
    type: multiplechoice
    choices: ["false", "true"]
    required: false

# Every template that is `paced` asks these, after its own.
awx_pace: [*max_unavailable, *skip_nodes, *window, *stop_after, *on_busy, *on_failure, *canary]

# One for each playbook. None is sliced: most judge or pace the cluster as a whole, and an empty slice would fail.
awx_job_templates:
  - playbook: prepare
    description: Keep unattended-upgrades off the driver
    needs_cluster: false
    survey:
      - variable: unattended_upgrades_state
        question_name: Protection
        question_description: With absent, unattended-upgrades may move the driver again.
        type: multiplechoice
        choices: [present, absent]
        required: false
  - playbook: diagnose
    description: Name the broken layer on each node
    survey: [*skip_nodes]
  - playbook: status
    description: Say where the fleet stands, from the cluster alone
    survey: [*skip_nodes]
  - playbook: plan
    description: Say what migrate would do or refuse
    survey: [*driver_version]
    paced: true
  - playbook: migrate
    description: Hand the nodes to the GPU Operator in turn
    survey: [*confirm, *driver_version]
    paced: true
  - playbook: rollback
    description: Return nodes to their host drivers
    survey: [*confirm]
    paced: true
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
        question_description: Blank for the inventory's. Without one, the job only cures.
        type: text
        required: false
    paced: true
  - playbook: patch
    description: Bring kernel and security updates onto the nodes in turn
    survey:
      - *confirm
      - variable: gpu_patch_scope
        question_name: Which updates
        question_description: With reboot, none, and every node is rebooted. Blank for the inventory's, or else security.
        type: multiplechoice
        choices: [security, all, reboot]
        required: false
    paced: true
  - playbook: install
    description: Install the operator on clean nodes, or change its release
    survey:
      - *confirm
      - variable: gpu_operator_chart_version
        question_name: The chart's version
        question_description: Such as v26.3.3. Blank for the inventory's, or else the installed one.
        type: text
        required: false
      - *driver_version
    paced: true
  - playbook: device_plugin
    description: Set up driver, toolkit and standalone plugin, or change that plugin
    survey: [*confirm]
    paced: true
  - playbook: driver_groups
    description: Give each node group its own driver
    survey: [*confirm]
    paced: true
  - playbook: upgrade_driver
    description: Move the operator's nodes to a new driver version
    survey: [*confirm, *driver_version]
    paced: true
  - playbook: require_migrated
    description: Fail a workflow whose migration has left nodes for later
    needs_cluster: false
    survey: []
  - playbook: fail_workflow
    description: End a workflow's failure path, so that the workflow counts as failed
    needs_cluster: false
    survey: []

# The survey's answers reach every job, and beat a node's own. So it asks for neither gpu_confirm nor gpu_canary.
awx_workflow:
  name: migration
  description: Plan, migrate one node and then the rest, with an approval before each, and verify
  survey: [*driver_version, *max_unavailable, *skip_nodes, *window, *stop_after, *on_busy, *on_failure]
  nodes:
    - {id: plan, playbook: plan, answers: {gpu_canary: "true"}, success: [approve-canary], failure: [diagnose]}
    - {id: approve-canary, approval: "Read the plan. Migrate the canary that it names?", success: [canary]}
    - id: canary
      playbook: migrate
      answers: {gpu_confirm: "true", gpu_canary: "true"}
      success: [approve-rest]
      failure: [diagnose]
    - {id: approve-rest, approval: "Try your workloads on the canary. Migrate the rest?", success: [rest]}
    - id: rest
      playbook: migrate
      answers: {gpu_confirm: "true", gpu_canary: "false"}
      success: [verify]
      failure: [diagnose]
    - {id: verify, playbook: verify, success: [complete], failure: [diagnose]}
    - {id: complete, playbook: require_migrated}
    - {id: diagnose, playbook: diagnose, always: [failed]}
    - {id: failed, playbook: fail_workflow}

awx_schedules:
  - {name: scheduled diagnose, playbook: diagnose, rrule: "{{ awx_diagnose_schedule }}"}
  - name: scheduled patch
    playbook: patch
    rrule: "{{ awx_patch_schedule }}"
    enabled: "{{ awx_patch_enabled }}"
    answers: {gpu_confirm: "true"}

---
# Needs the collection awx.awx, and CONTROLLER_HOST with CONTROLLER_OAUTH_TOKEN in the environment.
- name: Load the definitions into AWX
  hosts: localhost
  gather_facts: false
  become: false
  vars_files: [settings.yml, definitions.yml]
  tasks:
    - name: Check the settings
      ansible.builtin.assert:
        that: [awx_project_url is truthy, awx_image is truthy]
        fail_msg: Set awx_project_url and awx_image, in settings.yml or with -e.
        quiet: true

    - name: Define the execution environment
      awx.awx.execution_environment:
        name: "{{ awx_prefix }} environment"
        organization: "{{ awx_organization }}"
        image: "{{ awx_image }}"
        credential: "{{ awx_image_credential or omit }}"

    - name: Define the project, and wait until AWX has read its playbooks
      awx.awx.project:
        name: "{{ awx_prefix }} playbooks"
        organization: "{{ awx_organization }}"
        scm_type: git
        scm_url: "{{ awx_project_url }}"
        scm_branch: "{{ awx_project_branch }}"
        credential: "{{ awx_project_credential or omit }}"
        update_project: true
        wait: true

    - name: Define the job templates
      awx.awx.job_template:
        name: "{{ awx_prefix }} {{ item.playbook }}"
        description: "{{ item.description }}"
        organization: "{{ awx_organization }}"
        project: "{{ awx_prefix }} playbooks"
        playbook: playbooks/{{ item.playbook }}.yml
        inventory: "{{ awx_inventory }}"
        credentials: "{{ [awx_machine_credential] + ([awx_cluster_credential] if item.needs_cluster | default(true) else []) }}"
        execution_environment: "{{ awx_prefix }} environment"
        forks: "{{ awx_forks }}"
        job_slice_count: 1
        allow_simultaneous: false
        use_fact_cache: false
        ask_limit_on_launch: true
        ask_job_slice_count_on_launch: false
        survey_enabled: "{{ awx_survey is truthy }}"
        survey_spec: "{{ {'name': '', 'description': '', 'spec': awx_survey} if awx_survey else omit }}"
      vars:
        awx_survey: "{{ item.survey + (awx_pace if item.paced | default(false) else []) }}"
      loop: "{{ awx_job_templates }}"
      loop_control:
        label: "{{ item.playbook }}"

    - name: Define the workflow
      awx.awx.workflow_job_template:
        name: "{{ awx_prefix }} {{ awx_workflow.name }}"
        description: "{{ awx_workflow.description }}"
        organization: "{{ awx_organization }}"
        allow_simultaneous: false
        ask_limit_on_launch: false  # the workflow is about every node
        survey_enabled: true
        survey_spec: {name: "", description: "", spec: "{{ awx_workflow.survey }}"}

    - name: Define its nodes
      awx.awx.workflow_job_template_node:
        workflow_job_template: "{{ awx_prefix }} {{ awx_workflow.name }}"
        organization: "{{ awx_organization }}"
        identifier: "{{ item.id }}"
        unified_job_template: "{{ awx_prefix ~ ' ' ~ item.playbook if 'playbook' in item else omit }}"
        lookup_organization: "{{ awx_organization if 'playbook' in item else omit }}"
        approval_node: "{{ {'name': item.approval, 'timeout': awx_approval_timeout | int} if 'approval' in item else omit }}"
        extra_data: "{{ item.answers | default(omit) }}"
      loop: "{{ awx_workflow.nodes }}"
      loop_control:
        label: "{{ item.id }}"

    # In one task with approval_node, awx.awx would give the links to the approval's template too, and fail.
    - name: Link them
      awx.awx.workflow_job_template_node:
        workflow_job_template: "{{ awx_prefix }} {{ awx_workflow.name }}"
        organization: "{{ awx_organization }}"
        identifier: "{{ item.id }}"
        success_nodes: "{{ item.success | default([]) }}"
        failure_nodes: "{{ item.failure | default([]) }}"
        always_nodes: "{{ item.always | default([]) }}"
      loop: "{{ awx_workflow.nodes }}"
      loop_control:
        label: "{{ item.id }}"

    - name: Define the schedules
      awx.awx.schedule:
        name: "{{ awx_prefix }} {{ item.name }}"
        organization: "{{ awx_organization }}"
        unified_job_template: "{{ awx_prefix }} {{ item.playbook }}"
        rrule: "{{ item.rrule }}"
        enabled: "{{ item.enabled | default(omit) }}"
        extra_data: "{{ item.answers | default(omit) }}"
      loop: "{{ awx_schedules }}"
      loop_control:
        label: "{{ item.name }}"

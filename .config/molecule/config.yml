---
# What every scenario shares. A scenario gets a fresh lab of one node, and its molecule.yml names another kind with
# LAB_SCENARIO and LAB_NODES under ansible.env.
prerun: false  # the collection is linked into the virtual environment, and has no dependency

ansible:
  cfg:
    defaults:
      callback_result_format: yaml
      host_key_checking: true
    connection:
      pipelining: true
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/.venv/collections
    LAB_SCENARIO: standalone
    LAB_NODES: "1"
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/.lab/inventory.yml
  playbooks:
    create: ../../.config/molecule/create.yml
    destroy: ../../.config/molecule/destroy.yml

scenario:
  # The first destroy makes Molecule forget an earlier converge.
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
  create_sequence: [create, prepare]
  converge_sequence: [create, prepare, converge]
  check_sequence: [destroy, create, prepare, check, destroy]
  destroy_sequence: [destroy]

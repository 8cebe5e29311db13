---
ansible:
  env:
    LAB_SCENARIO: bare  # a host driver, and nothing in the cluster to wait for

---
ansible:
  env:
    LAB_SCENARIO: bare  # a host driver, and no pod that would have to be drained

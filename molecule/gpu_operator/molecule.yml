---
ansible:
  env:
    LAB_SCENARIO: clean  # no driver, and no operator

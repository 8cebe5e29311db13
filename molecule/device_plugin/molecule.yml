---
ansible:
  env:
    LAB_SCENARIO: bare

---
ansible:
  env:
    LAB_SCENARIO: standalone

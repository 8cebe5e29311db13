---
ansible:
  env:
    LAB_SCENARIO: time-slicing

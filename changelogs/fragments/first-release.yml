---
release_summary: >-
  The first release. It protects, diagnoses and repairs host drivers, and moves a live cluster to the GPU Operator one
  node at a time, with a way back. It has run on a lab whose GPUs are stand-ins; only its facts have run on a real one.

---
- name: Make sure that the Node is still ours, cordoned and empty
  gpuops.nvidia.gpu_run:
    state: still-drained

---
# Checks for an Akash provider. Use them with: make verify ANSIBLE_EXTRA_ARGS="-e @docs/examples/akash-provider.yml"
gpu_checks:
  - name: the provider is healthy
    namespace: akash-services
    selector: app=akash-provider
    expression: status.phase == 'Running' && !contains(status.containerStatuses[].ready, `false`)
    timeout: 300

  # The provider logs its inventory as JSON. This asks for a count of GPUs above zero.
  - name: the provider sees GPUs
    namespace: akash-services
    selector: app=akash-provider
    container: provider
    log_pattern: 'total_allocatable\\?":\{[^}]*gpu\\?":[1-9]'
    timeout: 300

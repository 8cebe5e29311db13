---
- name: Add the toolkit's repository
  ignore_unreachable: true  # the next step fails for it, and so gets it into the report
  when: not _device_plugin_toolkit_offered
  block:
    - name: Fetch the repository's key
      ansible.builtin.get_url:
        url: "{{ device_plugin_toolkit_key_url }}"
        dest: "{{ _device_plugin_key }}"
        mode: "0644"
      no_log: "{{ '@' in device_plugin_toolkit_key_url }}"  # it has a login

    - name: List the repository
      ansible.builtin.copy:
        content: "deb [signed-by={{ _device_plugin_key }}] {{ device_plugin_toolkit_repository }} /\n"
        dest: /etc/apt/sources.list.d/gpuops-nvidia-container-toolkit.list
        mode: "{{ '0600' if '@' in device_plugin_toolkit_repository else '0644' }}"
      no_log: "{{ '@' in device_plugin_toolkit_repository }}"

- name: Download the toolkit
  gpuops.nvidia.nvidia_container_toolkit:
    state: downloaded
    version: "{{ device_plugin_toolkit_version | default('', true) }}"

---
minor_changes:
  - "``gpu_topology_key`` and ``gpu_max_unavailable_per_domain`` limit the nodes that are down in each rack."
  - "``gpu_window`` says when a drain may begin, ``gpu_on_busy=defer`` leaves busy nodes for later, and ``gpu_hooks`` runs your tasks around each turn."
  - Nodes go in the order of least harm, with those that run awaited jobs last. The plan shows the schedule.
  - A run tells its steps, its count and an estimate, and posts Events on the Nodes. Apply the RBAC example again for the Events.
  - The callback ``gpuops.nvidia.progress`` hides the collection's tasks. The ``make`` targets use it, and ``-v`` shows them.
bugfixes:
  - A node that waits for its jobs is released when ``gpu_stop_after`` passes, and is no longer drained after it.
  - A job that outlasts ``gpu_wait_for_jobs_timeout`` no longer keeps the other nodes from their turns.
  - A plan no longer counts awaited pods as evictions, and a resumed upgrade reports the driver from before it.
breaking_changes:
  - >-
    ``gpu_stop_after`` as a time of day has passed for twelve hours after it, where it used to mean the next day. For a deadline
    that is further off, give a duration or an ISO 8601 moment.
  - >-
    A node whose jobs outlast ``gpu_wait_for_jobs_timeout`` is reported as ``node-not-done``, and no longer as ``node-failed``.
    Change what looks for that id.
  - The controller needs the Python package ``tzdata`` where the system has no time zones. Install ``requirements.txt`` again.

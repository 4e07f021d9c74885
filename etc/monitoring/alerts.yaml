# Prometheus rules for one cluster. docs/monitoring.md has the jobs that they expect.
groups:
  - name: k8s-neutron
    rules:
      - alert: K8sNeutronNoLeader
        expr: absent(k8s_neutron_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No controller is at work, so new pods, load balancers and policies wait.
          description: Run k8s-neutron doctor on a controller's host, and see the controller's log.
      - alert: K8sNeutronWaitingForCloud
        expr: k8s_neutron_waiting_for_cloud == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller at {{ $labels.instance }} cannot reach OpenStack for its start.
          description: As the leader, it at most hands out warm ports. Its /ready names the cause.
      - alert: K8sNeutronControllerDown
        expr: up{job="k8s-neutron-controller"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The controller at {{ $labels.instance }} does not answer.
          description: See its log. Until it is back, there is one fewer to take over.
      - alert: K8sNeutronDaemonDown
        expr: up{job="k8s-neutron-daemon"} == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The daemon at {{ $labels.instance }} does not answer, so no pod starts there.
          description: Its pods follow no change of a Service either. Run k8s-neutron doctor there.
      - alert: K8sNeutronApiFailing
        expr: |
          sum by (api) (rate(k8s_neutron_api_requests_total{code=~"0|401|429|5.."}[5m]))
            / sum by (api) (rate(k8s_neutron_api_requests_total[5m])) > 0.2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over a fifth of the requests to {{ $labels.api }} fail.
          description: Run k8s-neutron doctor on a controller's host.
      - alert: K8sNeutronPodsFailToStart
        expr: |
          sum by (instance) (rate(k8s_neutron_cni_requests_total{command="ADD", code!="0"}[10m]))
            / sum by (instance) (rate(k8s_neutron_cni_requests_total{command="ADD"}[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of the tries to connect a pod fail at {{ $labels.instance }}.
          description: k8s-neutron status lists those pods, with why.
      - alert: K8sNeutronPodsStartSlowly
        expr: |
          histogram_quantile(0.9,
            sum by (le) (rate(k8s_neutron_cni_seconds_bucket{command="ADD"}[15m]))) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the pods wait over 10 s for their network.
          description: Neutron is slow, or the warm pools run dry. See k8s-neutron status.
      - alert: K8sNeutronWorkIsStuck
        expr: |
          max by (handler) (min_over_time(k8s_neutron_queue_depth[15m])) > 0
            and sum by (handler) (rate(k8s_neutron_reconciles_total{result="failed"}[30m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The handler {{ $labels.handler }} keeps failing for some objects.
          description: k8s-neutron status lists them, with why.
      - alert: K8sNeutronQuotaNearlyFull
        # Only bootstrap creates a router.
        expr: |
          max by (api, resource)
            (k8s_neutron_quota_used{resource!="router"} / k8s_neutron_quota_limit) >= 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The project uses {{ $value | humanizePercentage }} of its quota
            {{ $labels.resource }} in {{ $labels.api }}.
          description: Have the cloud's administrator run k8s-neutron prepare-cloud --quotas-only.
      - alert: K8sNeutronCollectionHalted
        expr: max(k8s_neutron_held_orphans) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: So many objects are missing that their ports and networks are being kept.
          description: Check that this is the right cluster and etcd, and see k8s-neutron gc.
      - alert: K8sNeutronServiceTableFailing
        expr: rate(k8s_neutron_service_table_failures_total[3m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pods at {{ $labels.instance }} have a stale Service table, or none.
          description: Run k8s-neutron doctor on that node, and see its daemon's log.
      - alert: K8sNeutronServiceTableSlow
        expr: |
          histogram_quantile(0.9, sum by (instance, le)
            (rate(k8s_neutron_service_table_update_seconds_bucket[15m]))) > 2.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the changes to Services take over 2.5 s at {{ $labels.instance }}.
          description: Its pods call old endpoints meanwhile. See whether the node is short of CPU.
      - alert: K8sNeutronServiceTableNearlyFull
        expr: max(k8s_neutron_service_table_entries) > 80000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pods' Service table has {{ $value }} of at most 100,000 entries.
          description: Past the limit, Services are left out. Delete some, or make large ones headless.
      - alert: K8sNeutronServicesLeftOut
        expr: max(k8s_neutron_services_left_out) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The pods' Service table is full, and lacks {{ $value }} Services.
          description: Each of them has an Event. Delete some Services, or make large ones headless.

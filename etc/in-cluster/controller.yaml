apiVersion: apps/v1
kind: Deployment
metadata:
  name: k8s-neutron-controller
  namespace: k8s-neutron
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: k8s-neutron-controller
  strategy:
    # A node has room for one, because of its ports.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: k8s-neutron-controller
    spec:
      serviceAccountName: k8s-neutron-controller
      priorityClassName: system-cluster-critical
      # No pod has a network before it runs, and no node is Ready.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, effect: NoSchedule}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      affinity:
        nodeAffinity:
          # It holds the cloud's credentials, so it keeps away from tenants where it can.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: k8s-neutron
          imagePullPolicy: IfNotPresent
          command: [k8s-neutron-controller]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: health, containerPort: 8082}
            - {name: metrics, containerPort: 9654}
          startupProbe:
            httpGet: {path: /alive, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /alive, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/k8s-neutron, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        # Not the Lease's name: kustomize would add the Secret's hash to that in the Role.
        - name: config
          secret: {secretName: k8s-neutron-controller-config, defaultMode: 288}  # 0440
        - name: scratch
          emptyDir: {medium: Memory}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: k8s-neutron-controller
  namespace: k8s-neutron
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: k8s-neutron-controller

apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: k8s-neutron-daemon
  namespace: k8s-neutron
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: k8s-neutron-daemon
  template:
    metadata:
      labels:
        app.kubernetes.io/name: k8s-neutron-daemon
      annotations:
        kubectl.kubernetes.io/default-container: daemon
    spec:
      serviceAccountName: k8s-neutron-daemon
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      # A control-plane node seldom has Open vSwitch. One that is to run pods says so by a label.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
              - matchExpressions:
                  - {key: k8s-neutron.io/vif-driver, operator: Exists}
      tolerations: [{operator: Exists}]
      initContainers:
        - name: install-cni
          image: k8s-neutron
          imagePullPolicy: IfNotPresent
          # The runtime starts the executable outside any container, so with the node's Python.
          command: [k8s-neutron, install-cni, --python=/usr/bin/python3]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: K8S_NEUTRON_HOST_ROOT, value: /host}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}  # For SELinux.
          volumeMounts:
            # The CNI directories are wherever the runtime's configuration says.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            # Only so that kubelet tells of a node that lacks it.
            - {name: nodes-python, mountPath: /mnt/python3, readOnly: true}
      containers:
        - name: daemon
          image: k8s-neutron
          imagePullPolicy: IfNotPresent
          command: [k8s-neutron-daemon]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: KUBERNETES_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: K8S_NEUTRON_HOST_ROOT, value: /host}
          ports:
            - {name: health, containerPort: 8090}
            - {name: metrics, containerPort: 9655}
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
            requests: {cpu: 50m, memory: 192Mi}
          # For pods' sysctls. It gives up the capabilities that it does not need.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: config, mountPath: /etc/k8s-neutron, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            - {name: socket, mountPath: /run/k8s-neutron}
            - {name: state, mountPath: /var/lib/k8s-neutron}
            - {name: ovs, mountPath: /run/openvswitch}
            - {name: sandboxes, mountPath: /run/netns, mountPropagation: HostToContainer}
            # For IPAM plugins, doctor and uninstall.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            - {name: cni-state, mountPath: /var/lib/cni}
      volumes:
        # No ConfigMap, since the controller may write those.
        - name: config
          secret: {secretName: k8s-neutron-daemon-config, defaultMode: 256}  # 0400
        - {name: scratch, emptyDir: {medium: Memory}}
        - {name: socket, hostPath: {path: /run/k8s-neutron, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/k8s-neutron, type: DirectoryOrCreate}}
        - {name: ovs, hostPath: {path: /run/openvswitch, type: DirectoryOrCreate}}
        - {name: sandboxes, hostPath: {path: /run/netns, type: DirectoryOrCreate}}
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: cni-state, hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}}
        - {name: nodes-python, hostPath: {path: /usr/bin/python3, type: File}}

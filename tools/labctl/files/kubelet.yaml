apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $address
tlsCertFile: $pki/$node.crt
tlsPrivateKeyFile: $pki/$node.key
authentication: {x509: {clientCAFile: $pki/ca.crt}}
staticPodPath: /etc/kubernetes/manifests
cgroupDriver: cgroupfs
cgroupRoot: $cgroup
protectKernelDefaults: true  # Exit rather than write a sysctl.
oomScoreAdj: 0
makeIPTablesUtilChains: false
failSwapOn: false
failCgroupV1: false
evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
volumePluginDir: /var/lib/kubelet/volume-plugins
resolvConf: ""
clusterDNS: [$dns]
clusterDomain: cluster.local

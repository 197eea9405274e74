# All timings, such as the Lease renewal interval, keep their defaults.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
enableServer: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins

# The kubelet must not manage the machine's cgroups, firewall, memory or disks.
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
failSwapOn: false
failCgroupV1: false
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100

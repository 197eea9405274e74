# The init process of one node: it runs containerd and the kubelet. The arguments are added to the kubelet's flags.
set -eu
. testdata/isolate.sh

echo "$NODE_NAME" >/run/hostname
hostname --file /run/hostname
cp testdata/containerd.toml testdata/kubelet.yaml /run
cd /run

# The test writes a line to standard input once it has created eth0.
read -r _
ip address add "$NODE_IP/24" dev eth0
ip link set eth0 up
ip route add default via "$GATEWAY_IP"

# The kubelet has fixed paths in these directories. Everything else on the root file system is read-only.
mount -t tmpfs tmpfs /var/lib
mount -t tmpfs tmpfs /var/log
mount -o remount,bind,ro /
mount --make-rshared /

# The kubelet writes these settings at startup. It gets regular files instead.
for setting in vm/overcommit_memory kernel/panic kernel/panic_on_oops; do
	cat "/proc/sys/$setting" >"/run/${setting#*/}"
	mount --bind "/run/${setting#*/}" "/proc/sys/$setting"
done

mkdir -p /run/cni/config
ln -s "$CNI_DIRECTORY" /run/cni/bin
cat >/run/cni/config/pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "$POD_CIDR", "routes": [{"dst": "0.0.0.0/0"}]}}
]}
JSON

# In rootless mode runc tolerates read-only cgroup mounts.
cat >/run/runc-rootless <<'SCRIPT'
#!/bin/sh
exec runc --rootless=true "$@"
SCRIPT
chmod +x /run/runc-rootless

containerd --log-level error --config /run/containerd.toml &
ctr --connect-timeout 2m --namespace k8s.io images import --snapshotter native "$IMAGE_ARCHIVE"
"$KUBELET" --config /run/kubelet.yaml --node-ip "$NODE_IP" "$@" &
wait

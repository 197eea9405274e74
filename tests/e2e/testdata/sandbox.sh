# Prepares the namespaces that contain the whole test run, and then executes its arguments.
# The network has no interface to the outside: it consists of loopback and the bridge that the nodes attach to.
set -eu
. testdata/isolate.sh

# All temporary files are in memory, and are freed with the mount namespace.
mount -t tmpfs tmpfs /dev/shm
export TMPDIR=/dev/shm

# A bridge without an address of its own takes that of its lowest port, which changes when a node is powered off.
ip link add "$BRIDGE_NAME" address 02:00:00:00:00:01 type bridge
ip address add "$GATEWAY_IP/24" dev "$BRIDGE_NAME"
ip link set "$BRIDGE_NAME" up
# A connection to a cluster IP needs a route before kube-proxy's rules translate its destination.
ip route add default dev "$BRIDGE_NAME"

exec "$@"

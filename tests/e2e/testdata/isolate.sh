# Sourced by process 1 of new PID and mount namespaces. It makes the kernel settings that no namespace isolates read-only.
[ $$ = 1 ] || { echo "$0 must be process 1 of a new PID namespace, but has PID $$" >&2; exit 1; }

mount --make-rprivate /
mount -t proc proc /proc
mount -t tmpfs tmpfs /run

# /proc/sys/net is per network namespace, and stays writable.
for directory in /proc/sys/*; do
	[ "$directory" = /proc/sys/net ] || mount --bind -o ro "$directory" "$directory"
done
for mount_point in $(findmnt --list --noheadings --submounts --output TARGET /sys); do
	mount -o remount,bind,ro "$mount_point"
done

ip link set lo up
echo 1 >/proc/sys/net/ipv4/ip_forward

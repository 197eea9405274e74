package testbed

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
)

// A child process binds its port some time after the port is chosen, and test packages run concurrently.
// Ports are therefore chosen below the ephemeral range (from 32768 on Linux, 49152 on macOS),
// and reserved against other testbeds by binding the UDP port with the same number.
const firstPort, lastPort = 20000, 32767

// ReserveAddress returns an unused loopback address, and reserves it until the test ends.
func ReserveAddress(t TB) string {
	t.Helper()
	address, reservation, err := reserveAddress()
	requireNoError(t, err)
	t.Cleanup(func() { _ = reservation.Close() })
	return address
}

func reserveAddress() (address string, reservation io.Closer, err error) {
	for range 100 {
		address = fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(lastPort-firstPort+1))
		if reservation, err = net.ListenPacket("udp", address); err != nil {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", address); err == nil {
			return address, reservation, listener.Close()
		}
		err = errors.Join(err, reservation.Close())
	}
	return "", nil, fmt.Errorf("find a free port: %w", err)
}

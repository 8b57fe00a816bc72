// Package testserver starts real servers for tests, and stops them during test cleanup.
package testserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
)

// These ports are below Linux's ephemeral range, so no outgoing connection takes one
// while its server is down.
const firstPort, lastPort = 20000, 32000

// FreePort returns a loopback TCP port that no other caller, in any process, gets until the test ends.
func FreePort(t testing.TB) int {
	t.Helper()
	for range 1000 {
		port := firstPort + rand.IntN(lastPort-firstPort)
		// A bound UDP socket with the same port number reserves the port.
		reservation, err := net.ListenPacket("udp", loopbackAddr(port))
		if err != nil {
			continue
		}
		if !isFree(port) {
			reservation.Close()
			continue
		}
		t.Cleanup(func() { reservation.Close() })
		return port
	}
	t.Fatal("found no free port")
	return 0
}

// isFree binds without listening: a concurrently forked child holds the socket until it
// calls exec, and a listening socket would keep the server from binding.
func isFree(port int) bool {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	return syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

// FreeAddr is FreePort as host:port.
func FreeAddr(t testing.TB) string {
	t.Helper()
	return loopbackAddr(FreePort(t))
}

func loopbackAddr(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

package storetest

import (
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// proxy is a loopback TCP proxy that adds latency and can drop all packets.
type proxy struct {
	t             *testing.T
	addr, target  string
	roundTrip     time.Duration
	listener      net.Listener
	acceptedCount atomic.Int64
	// generation increases with each black hole. Connections of an earlier generation forward nothing.
	generation atomic.Int64
	blackHoled atomic.Bool
	accepting  sync.WaitGroup
}

func startProxy(t *testing.T, target string, roundTrip time.Duration) *proxy {
	p := &proxy{t: t, addr: testserver.FreeAddr(t), target: target, roundTrip: roundTrip}
	p.listen()
	t.Cleanup(func() { p.listener.Close() })
	return p
}

func (p *proxy) listen() {
	// A child process that is being forked holds a copy of the previous listener until it calls exec.
	testutil.WaitUntilSuccess(p.t, "the port to be released", func() (err error) {
		p.listener, err = net.Listen("tcp", p.addr)
		return err
	})
	listener := p.listener
	p.accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.acceptedCount.Add(1)
			server, err := net.Dial("tcp", p.target)
			if err != nil {
				client.Close()
				continue
			}
			generation := p.generation.Load()
			go p.forward(server, client, generation)
			go p.forward(client, server, generation)
		}
	})
}

// forward copies source to destination with a delay of half the round-trip time.
func (p *proxy) forward(destination, source net.Conn, generation int64) {
	type segment struct {
		data    []byte
		arrival time.Time
	}
	segments := make(chan segment, 1024)
	go func() {
		defer destination.Close()
		for s := range segments {
			time.Sleep(time.Until(s.arrival))
			if p.generation.Load() == generation {
				_, _ = destination.Write(s.data) // The opposite direction's Read reports a broken connection.
			} else if !p.blackHoled.Load() {
				// A replaced server resets the connections of its predecessor.
				source.Close()
			}
		}
	}()
	defer close(segments)
	for {
		buffer := make([]byte, 16<<10)
		n, err := source.Read(buffer)
		if err != nil {
			return
		}
		segments <- segment{buffer[:n], time.Now().Add(p.roundTrip / 2)}
	}
}

// startBlackHole discards the data of open connections, and replaces the listener with one whose
// accept queue is full, so that the kernel drops each SYN.
func (p *proxy) startBlackHole() {
	p.blackHoled.Store(true)
	p.listener.Close()
	p.accepting.Wait()
	p.generation.Add(1)
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	testutil.Must(p.t, err)
	file := os.NewFile(uintptr(fd), p.addr)
	defer file.Close()
	addr := netip.MustParseAddrPort(p.addr)
	testutil.Must(p.t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	testutil.WaitUntilSuccess(p.t, "the port to be released", func() error {
		return syscall.Bind(fd, &syscall.SockaddrInet4{Port: int(addr.Port()), Addr: addr.Addr().As4()})
	})
	testutil.Must(p.t, syscall.Listen(fd, 0))
	p.listener, err = net.FileListener(file)
	testutil.Must(p.t, err)
	testutil.WaitUntil(p.t, "the accept queue to fill", func() bool {
		conn, err := net.DialTimeout("tcp", p.addr, 100*time.Millisecond)
		if err == nil {
			p.t.Cleanup(func() { conn.Close() })
		}
		return os.IsTimeout(err)
	})
}

func (p *proxy) stopBlackHole() {
	p.listener.Close()
	p.blackHoled.Store(false)
	p.listen()
}

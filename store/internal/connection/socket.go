package connection

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"syscall"
	"time"
)

// While a connection attempt is pending, another starts every retryInterval and runs for retryTimeout.
// The kernel alone would retransmit the SYN after 1, 3 and 7 seconds, long after the server is back.
const retryInterval, retryTimeout = 250 * time.Millisecond, time.Second

var dialer = net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3}}

type socket struct {
	net.Conn
	raw       syscall.RawConn
	stopClose func() bool
	// peek is created once, because a closure for each call would allocate.
	peek    func(fd uintptr)
	peekErr error
}

// Dial connects within ctx, and returns a socket with TCP keepalives that is closed when lifetime is canceled.
func Dial(ctx, lifetime context.Context, network, addr string) (net.Conn, error) {
	conn, err := dialWithRetries(ctx, func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, network, addr) })
	if err != nil {
		return nil, err
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	s := &socket{Conn: conn, raw: raw, stopClose: context.AfterFunc(lifetime, func() { conn.Close() })}
	s.peek = func(fd uintptr) {
		var buffer [1]byte
		_, _, s.peekErr = syscall.Recvfrom(int(fd), buffer[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	}
	return s, nil
}

// dialWithRetries returns the first result of overlapping calls to dial, ignoring retries that time out.
// dial must return when its context is canceled.
func dialWithRetries(ctx context.Context, dial func(context.Context) (net.Conn, error)) (net.Conn, error) {
	returned := make(chan struct{})
	defer close(returned)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		conn net.Conn
		err  error
	}
	results := make(chan result)
	report := func(conn net.Conn, err error) {
		select {
		case results <- result{conn, err}:
		case <-returned:
			if err == nil {
				conn.Close()
			}
		}
	}
	go func() { report(dial(ctx)) }()
	for retries := time.Tick(retryInterval); ; {
		select {
		case r := <-results:
			return r.conn, r.err
		case <-retries:
			go func() {
				ctx, cancel := context.WithTimeout(ctx, retryTimeout)
				defer cancel()
				if conn, err := dial(ctx); !os.IsTimeout(err) {
					report(conn, err)
				}
			}()
		}
	}
}

func (s *socket) Close() error {
	s.stopClose()
	return s.Conn.Close()
}

// isStale reports whether an idle socket from Dial is closed, or has received EOF or unsolicited data.
func isStale(conn net.Conn) bool {
	if tlsConn, ok := conn.(*tls.Conn); ok {
		conn = tlsConn.NetConn()
	}
	s := conn.(*socket)
	return s.raw.Control(s.peek) != nil || !errors.Is(s.peekErr, syscall.EAGAIN)
}

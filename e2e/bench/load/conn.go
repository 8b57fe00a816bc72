package load

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// maxInlineBody is the largest body that is appended to the headers and sent in one write.
const maxInlineBody = 16 << 10

// A conn is a non-blocking socket with at most one request in flight.
type conn struct {
	fd       int
	busy     bool
	due      time.Duration
	key      [KeyLength]byte
	buffer   []byte
	unsent   [2][]byte
	in       []byte
	response response
}

func dial(addr netip.AddrPort) (*conn, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Connect(fd, &unix.SockaddrInet4{Port: int(addr.Port()), Addr: addr.Addr().As4()})
	}
	if err = errors.Join(err, unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), unix.SetNonblock(fd, true)); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("connecting to %v: %w", addr, err)
	}
	return &conn{fd: fd, in: make([]byte, 0, 8<<10)}, nil
}

// startRequest starts a request with c.key.
func (c *conn) startRequest(head, body []byte) error {
	c.buffer = append(append(append(c.buffer[:0], head...), c.key[:]...), blankLine...)
	if len(body) <= maxInlineBody {
		c.buffer, body = append(c.buffer, body...), nil
	}
	c.busy, c.in, c.unsent = true, c.in[:0], [2][]byte{c.buffer, body}
	c.response.reset()
	return c.flush()
}

// flush writes until all is sent or the socket is full.
func (c *conn) flush() error {
	for i := range c.unsent {
		for len(c.unsent[i]) > 0 {
			n, err := unix.Write(c.fd, c.unsent[i])
			if errors.Is(err, unix.EAGAIN) {
				return nil
			} else if err != nil {
				return err
			}
			c.unsent[i] = c.unsent[i][n:]
		}
	}
	return nil
}

// receive reads until the response is complete or the socket would block.
func (c *conn) receive() (complete bool, err error) {
	for !complete && err == nil {
		c.in = slices.Grow(c.in, 4<<10)
		var n int
		n, err = unix.Read(c.fd, c.in[len(c.in):cap(c.in)])
		switch {
		case errors.Is(err, unix.EAGAIN):
			return false, nil
		case err != nil:
			return false, err
		case n == 0:
			return false, io.ErrUnexpectedEOF
		case !c.busy:
			return false, errors.New("unsolicited response")
		}
		c.in = c.in[:len(c.in)+n]
		complete, err = c.response.parse(c.in)
	}
	if complete && len(c.unsent[0])+len(c.unsent[1]) > 0 {
		return false, fmt.Errorf("status %d before the whole request was sent: %.200s", c.response.status, c.response.body)
	}
	return complete, err
}

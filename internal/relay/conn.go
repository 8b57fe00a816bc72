package relay

import (
	"bufio"
	"errors"
	"log/slog"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/idemgate/idemgate/internal/guard"
)

var errStaleConnection = errors.New("the upstream connection returned EOF or unsolicited data before the request was written")

// conn is one connection, used by one worker.
type conn struct {
	socket  net.Conn
	raw     syscall.RawConn
	log     *slog.Logger
	decoder decoder

	// These belong to start. They are fields so that it allocates nothing.
	onReady      func(fd uintptr) bool
	message      message
	sendDeadline time.Time
	written      int
	err          error
	probe        [1]byte

	// writing is set while a goroutine writes what the socket did not take at once.
	writing chan error
}

func newConn(socket net.Conn, log *slog.Logger) (*conn, error) {
	raw, err := socket.(syscall.Conn).SyscallConn()
	if err != nil {
		socket.Close()
		return nil, err
	}
	c := &conn{socket: socket, raw: raw, log: log, decoder: decoder{in: bufio.NewReader(socket)}}
	c.onReady = c.checkAndWrite
	return c, nil
}

// start writes the message if the connection is still open. An error proves that no byte was written.
func (c *conn) start(m message, deadline, sendDeadline time.Time) error {
	if err := c.socket.SetDeadline(deadline); err != nil {
		return err
	}
	c.message, c.sendDeadline, c.written, c.err = m, sendDeadline, 0, nil
	err := c.raw.Read(c.onReady)
	c.message = message{}
	if c.written == 0 {
		return errors.Join(c.err, err)
	}
	// From here on, the reader detects any failure, including the deadline.
	if c.written < m.size() {
		c.writeRest(m.skip(c.written))
	}
	return nil
}

// checkAndWrite runs inside a raw read. The read that finds no data also replaces
// the one that would fail before waiting for the response, so the check costs no system call.
func (c *conn) checkAndWrite(fd uintptr) (finished bool) {
	if c.written > 0 {
		return true
	}
	if _, err := unix.Read(int(fd), c.probe[:]); !errors.Is(err, unix.EAGAIN) {
		c.err = errStaleConnection
		return true
	}
	if c.err = checkSendDeadline(c.sendDeadline); c.err != nil {
		return true
	}
	n, err := unix.Writev(int(fd), c.message[:])
	if n <= 0 {
		c.err = errors.Join(errStaleConnection, os.NewSyscallError("writev", err))
		return true
	}
	c.written = n
	return n < c.message.size()
}

// writeRest leaves the worker free to read, since an upstream may respond before it has read the body.
func (c *conn) writeRest(rest net.Buffers) {
	writing := make(chan error, 1)
	c.writing = writing
	guard.Go(c.log, func() {
		err := errPanic
		defer func() { writing <- err }()
		_, err = rest.WriteTo(c.socket)
	})
}

// stopWriting returns an error unless the whole request was written. Afterwards nothing refers to its body.
func (c *conn) stopWriting() error {
	writing := c.writing
	if writing == nil {
		return nil
	}
	c.writing = nil
	_ = c.socket.SetWriteDeadline(time.Unix(1, 0)) // It fails only if closed, which stops the writer too.
	return <-writing
}

func (c *conn) close() {
	c.socket.Close()
	_ = c.stopWriting()
}

func isConnectionReset(err error) bool { return errors.Is(err, unix.ECONNRESET) }

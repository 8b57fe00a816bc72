package valkey

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/idemgate/idemgate/store/internal/connection"
)

const bufferSize = 64 << 10

// conn is one RESP2 connection, used by one goroutine at a time. It decodes a reply only when
// receive is called, so it buffers no undelivered reply beyond its read buffers.
type conn struct {
	socket  net.Conn
	writer  *bufio.Writer
	decoder redis.Conn
	// hasIfEq is whether the server supports SET IFEQ.
	hasIfEq bool
	// scriptLoaded is whether each script's source has been sent on this connection.
	scriptLoaded [len(scripts)]bool
	keyBuffer    [keyLength]byte
	ttlBuffer    [20]byte
}

// replyReader gives redigo a larger read buffer than its own 4 KiB, and keeps it from clearing the socket's deadline.
type replyReader struct {
	net.Conn
	reader *bufio.Reader
}

func (r replyReader) Read(p []byte) (int, error)      { return r.reader.Read(p) }
func (r replyReader) SetReadDeadline(time.Time) error { return nil }

// dial connects and authenticates within ctx, then calls onConnect if it is not nil.
func (b *Backend) dial(ctx context.Context, addr string, login Login, database int, onConnect func(*conn, time.Time) error) (c *conn, err error) {
	var handshake [][]string
	if login.User != "" || login.Password != nil {
		var password string
		if login.Password != nil {
			if password, err = login.Password(); err != nil {
				return nil, err
			}
		}
		// With a user name, AUTH also succeeds on a server that requires no password.
		handshake = append(handshake, []string{"AUTH", cmp.Or(login.User, "default"), password})
	}
	if database != 0 {
		handshake = append(handshake, []string{"SELECT", strconv.Itoa(database)})
	}
	var roots *x509.CertPool
	if b.options.RootCAs != nil {
		if roots, err = b.options.RootCAs(); err != nil {
			return nil, err
		}
	}
	socket, err := connection.Dial(ctx, b.group.Context, "tcp", addr)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	c = &conn{socket: socket}
	if b.options.TLS {
		c.socket = tls.Client(socket, b.options.tlsConfig(addr, roots))
	}
	c.writer = bufio.NewWriterSize(c.socket, bufferSize)
	c.decoder = redis.NewConn(replyReader{c.socket, bufio.NewReaderSize(c.socket, bufferSize)}, 0, 0)
	deadline, _ := ctx.Deadline()
	for _, command := range handshake {
		if err == nil {
			_, err = c.runCommand(deadline, command...)
		}
	}
	if err == nil && onConnect != nil {
		err = onConnect(c, deadline)
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("%s: %w", addr, err)
	}
	return c, nil
}

func (c *conn) Socket() net.Conn { return c.socket }

// Close skips the TLS close alert, which can block on an unresponsive server.
func (c *conn) Close() {
	if tlsConn, ok := c.socket.(*tls.Conn); ok {
		tlsConn.NetConn().Close()
		return
	}
	c.socket.Close()
}

// writeCommand buffers a command. Unlike redigo's Send it does not allocate. A write error is returned by the next Flush.
func (c *conn) writeCommand(words ...string) {
	c.writeHeader('*', len(words))
	for _, word := range words {
		c.writeHeader('$', len(word))
		_, _ = c.writer.WriteString(word)
		_, _ = c.writer.WriteString("\r\n")
	}
}

func (c *conn) writeHeader(prefix byte, length int) {
	header := strconv.AppendInt(append(c.writer.AvailableBuffer(), prefix), int64(length), 10)
	_, _ = c.writer.Write(append(header, '\r', '\n'))
}

// receive decodes the next reply. A non-nil serverErr is an error reply; after a non-nil err the connection is unusable.
func (c *conn) receive() (reply any, serverErr, err error) {
	if reply, err = c.decoder.Receive(); isServerError(err) {
		return nil, err, nil
	}
	return reply, nil, err
}

// isServerError reports whether err is an error reply, as returned by redigo without wrapping.
func isServerError(err error) bool {
	_, ok := err.(redis.Error) //nolint:errorlint // errors.As would allocate for every reply.
	return ok
}

// runCommand sends one command and returns its reply. An error reply is returned as a redis.Error.
func (c *conn) runCommand(deadline time.Time, words ...string) (any, error) {
	if err := c.socket.SetDeadline(deadline); err != nil {
		return nil, err
	}
	c.writeCommand(words...)
	if err := c.writer.Flush(); err != nil {
		return nil, err
	}
	return c.decoder.Receive()
}

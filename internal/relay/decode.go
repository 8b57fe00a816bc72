package relay

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// maxBlockBytes bounds a response's headers, and its trailers. Envoy's own default is 80 KiB at most.
const maxBlockBytes = 128 << 10

var (
	errBlockTooLarge = fmt.Errorf("the response's headers or trailers exceed %d KiB", maxBlockBytes>>10)
	errStatusLine    = errors.New("the response does not start with an HTTP/1 status line")
	errResponseField = errors.New("the response has a malformed header or trailer")
	errUpgrade       = errors.New("the upstream switched protocols")
)

// decoder reads responses from one connection.
type decoder struct {
	in      *bufio.Reader
	scratch []byte
}

// The lengths of a body that has no Content-Length.
const (
	lengthChunked = -1 - iota
	lengthUntilClose
	lengthInvalid
)

// framing is what a response's head says of its body and its connection.
type framing struct {
	length    int
	keepAlive time.Duration
}

// readHead reads the final status and headers into part, skipping interim responses.
func (d *decoder) readHead(method string, part *filter.RelayPart) (framing, error) {
	for {
		block, err := d.readBlock(true)
		if err != nil {
			return framing{}, err
		}
		if block == "" {
			continue
		}
		line, rest, _ := strings.Cut(block, "\n")
		status, http11, ok := parseStatusLine(line)
		switch {
		case !ok:
			return framing{}, errStatusLine
		case status == http.StatusSwitchingProtocols:
			return framing{}, errUpgrade
		case status < http.StatusOK:
			continue
		}
		fields, err := parseFields(rest)
		if err != nil {
			return framing{}, err
		}
		frame := readFraming(fields, http11)
		if method == http.MethodHead || status == http.StatusNoContent || status == http.StatusNotModified {
			if frame.length != 0 && frame.length != lengthUntilClose && method != http.MethodHead {
				// An upstream that declares a body here may also send it, into the next response.
				frame.keepAlive = 0
			}
			frame.length = 0
		} else if frame.length == lengthUntilClose {
			frame.keepAlive = 0
		}
		part.Status, part.Headers = status, removeHopByHop(fields)
		return frame, nil
	}
}

// readBlock reads up to an empty line. It returns the lines before that, each ending in a bare
// line feed, with names in lower case and folded lines joined: one string for all fields to share.
func (d *decoder) readBlock(hasStatusLine bool) (string, error) {
	b, start, size := d.scratch[:0], 0, 0
	for {
		fragment, err := d.in.ReadSlice('\n')
		if size += len(fragment); size > maxBlockBytes {
			return "", errBlockTooLarge
		}
		b = append(b, fragment...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case err != nil:
			return "", toUnexpectedEOF(err)
		}
		line := bytes.TrimSuffix(b[start:len(b)-1], []byte("\r"))
		switch {
		case len(line) == 0:
			if cap(b) <= maxRetainedBuffer {
				d.scratch = b
			}
			return string(b[:start]), nil
		case start == 0 && hasStatusLine:
			if !bytes.HasPrefix(line, []byte("HTTP/1.")) {
				return "", errStatusLine
			}
		case start > 0 && (line[0] == ' ' || line[0] == '\t'):
			b[start-1] = ' '
			line = line[:copy(line, bytes.TrimLeft(line, " \t"))]
		default:
			lowercaseName(line)
		}
		b = append(b[:start+len(line)], '\n')
		start = len(b)
	}
}

func (d *decoder) readTrailers() (httpmsg.Headers, error) {
	block, err := d.readBlock(false)
	if err != nil {
		return nil, err
	}
	trailers, err := parseFields(block)
	return removeHopByHop(trailers), err
}

func lowercaseName(line []byte) {
	for i, c := range line {
		if c == ':' {
			return
		}
		if 'A' <= c && c <= 'Z' {
			line[i] = c + ('a' - 'A')
		}
	}
}

func parseStatusLine(line string) (status int, http11, ok bool) {
	version, rest, _ := strings.Cut(line, " ")
	code, _, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	status, err := strconv.Atoi(code)
	http11 = version == "HTTP/1.1"
	return status, http11, err == nil && len(code) == 3 && status >= 100 && (http11 || version == "HTTP/1.0")
}

func parseFields(block string) (httpmsg.Headers, error) {
	if block == "" {
		return nil, nil
	}
	fields := make(httpmsg.Headers, 0, strings.Count(block, "\n"))
	for block != "" {
		var line string
		line, block, _ = strings.Cut(block, "\n")
		name, value, found := strings.Cut(line, ":")
		// RFC 9112, section 5.1: a proxy removes space before the colon in a response.
		name, value = strings.TrimRight(name, " \t"), textproto.TrimString(value)
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, errResponseField
		}
		fields = append(fields, httpmsg.Field{Name: name, Value: value})
	}
	return fields, nil
}

// readFraming follows RFC 9112, sections 6.3 and 9.3.
func readFraming(fields httpmsg.Headers, http11 bool) framing {
	frame := framing{length: readDeclaredLength(fields)}
	if http11 {
		frame.keepAlive = readKeepAlive(fields)
	}
	coding, codings := fields.Find("transfer-encoding")
	if codings == 0 {
		return frame
	}
	if frame.length != lengthUntilClose {
		frame.keepAlive = 0
	}
	frame.length = lengthChunked
	if codings > 1 || !strings.EqualFold(coding, "chunked") {
		frame.length = lengthInvalid
	}
	return frame
}

func readDeclaredLength(fields httpmsg.Headers) int {
	if length := fields.ContentLength(); length != httpmsg.UnknownLength {
		return length
	}
	if _, count := fields.Find("content-length"); count > 0 {
		return lengthInvalid
	}
	return lengthUntilClose
}

func readKeepAlive(fields httpmsg.Headers) time.Duration {
	for option := range fields.Tokens("connection") {
		if strings.EqualFold(option, "close") {
			return 0
		}
	}
	for parameter := range fields.Tokens("keep-alive") {
		if text, ok := strings.CutPrefix(parameter, "timeout="); ok {
			if seconds, err := strconv.ParseUint(text, 10, 16); err == nil {
				return min(maxIdleTime, time.Duration(seconds)*time.Second/2)
			}
		}
	}
	return maxIdleTime
}

// removeHopByHop drops, in place, the fields that concern only this connection.
func removeHopByHop(fields httpmsg.Headers) httpmsg.Headers {
	var named map[string]bool
	for option := range fields.Tokens("connection") {
		if strings.EqualFold(option, "keep-alive") || strings.EqualFold(option, "close") {
			continue
		}
		if named == nil {
			named = map[string]bool{}
		}
		named[strings.ToLower(option)] = true
	}
	_, codings := fields.Find("transfer-encoding")
	return slices.DeleteFunc(fields, func(f httpmsg.Field) bool {
		return httpmsg.IsHopByHop(f.Name) || named[f.Name] || codings > 0 && f.Name == "content-length"
	})
}

func toUnexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

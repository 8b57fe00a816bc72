package load

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
)

var (
	crlf      = []byte("\r\n")
	blankLine = []byte("\r\n\r\n")
)

// A response is parsed from a buffer that grows as bytes arrive.
type response struct {
	status int
	body   []byte

	offset int    // of the first byte not yet parsed; zero until the headers are complete
	length int    // of the body, or -1 if it is chunked
	chunks []byte // reused from one response to the next
}

func (r *response) reset() { *r = response{chunks: r.chunks[:0]} }

// parse reports whether data, which extends the data of the previous call, contains the complete response.
func (r *response) parse(data []byte) (complete bool, err error) {
	if r.offset == 0 {
		end := bytes.Index(data, blankLine)
		if end < 0 {
			return false, nil
		}
		if err := r.parseHead(data[:end]); err != nil {
			return false, err
		}
		r.offset = end + len(blankLine)
	}
	if r.length < 0 {
		return r.parseChunks(data)
	}
	r.body = data[r.offset:]
	if len(r.body) > r.length {
		return false, errors.New("more bytes than Content-Length")
	}
	return len(r.body) == r.length, nil
}

func (r *response) parseHead(head []byte) (err error) {
	const prefix = "HTTP/1.1 "
	if len(head) < len(prefix)+3 || string(head[:len(prefix)]) != prefix {
		return fmt.Errorf("not an HTTP/1.1 response: %.40q", head)
	}
	if r.status, err = strconv.Atoi(string(head[len(prefix):][:3])); err != nil {
		return err
	}
	for line := range bytes.SplitSeq(head, crlf) {
		name, value, _ := bytes.Cut(line, []byte(":"))
		switch {
		case bytes.EqualFold(name, []byte("content-length")):
			length, err := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 31)
			r.length = int(length)
			return err
		case bytes.EqualFold(name, []byte("transfer-encoding")):
			r.length = -1
			return nil
		}
	}
	return nil
}

func (r *response) parseChunks(data []byte) (complete bool, err error) {
	for {
		line, rest, found := bytes.Cut(data[r.offset:], crlf)
		if !found {
			return false, nil
		}
		size, err := strconv.ParseUint(string(line), 16, 31)
		if err != nil || len(rest) < int(size)+len(crlf) {
			return false, err
		}
		r.chunks = append(r.chunks, rest[:size]...)
		r.offset += len(line) + int(size) + 2*len(crlf)
		if size == 0 {
			r.body = r.chunks
			return true, nil
		}
	}
}

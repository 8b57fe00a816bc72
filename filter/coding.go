package filter

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// needsDecoding reports whether a retry does not accept a content coding of the stored response.
func needsDecoding(record *store.Record, request httpmsg.Headers) bool {
	for coding := range record.Response.Headers.Tokens("content-encoding") {
		if _, count := request.Find("accept-encoding"); count == 0 {
			// If the first attempt did not ask for the coding either, the upstream always uses it.
			return record.Negotiated
		}
		if !acceptsCoding(request, normalizeCoding(coding)) {
			return true
		}
	}
	return false
}

func normalizeCoding(token string) string {
	name := strings.ToLower(strings.TrimSpace(token))
	if name == "x-gzip" {
		return "gzip"
	}
	return name
}

// acceptsCoding follows RFC 9110, section 12.5.3.
func acceptsCoding(request httpmsg.Headers, coding string) bool {
	byWildcard := coding == "identity"
	for token := range request.Tokens("accept-encoding") {
		name, parameter, _ := strings.Cut(token, ";")
		_, quality, _ := strings.Cut(parameter, "=")
		weight, err := strconv.ParseFloat(strings.TrimSpace(quality), 64)
		switch accepted := err != nil || weight > 0; normalizeCoding(name) {
		case coding:
			return accepted
		case "*":
			byWildcard = accepted
		}
	}
	return byWildcard
}

// removeCodingHeaders returns the headers of the decoded form of a response.
func removeCodingHeaders(headers httpmsg.Headers) (decoded httpmsg.Headers) {
	for _, field := range headers {
		switch field.Name {
		case "content-encoding", "content-digest", "repr-digest", "digest", "content-md5":
			continue
		case "etag":
			// A strong tag identifies the encoded bytes.
			field.Value = "W/" + strings.TrimPrefix(field.Value, "W/")
		}
		decoded = append(decoded, field)
	}
	return decoded
}

const (
	// maxCodings bounds the decoders that one response can stack.
	maxCodings = 4
	// maxWindowSize is Brotli's largest window, and above the 8 MiB that RFC 9659 allows Zstandard.
	maxWindowSize = 16 << 20
	// deflateMemory covers the 32 KiB window and the tables of a gzip or zlib decoder.
	deflateMemory = 128 << 10
)

// decoderMemory returns the most memory that newDecoder's result can use.
func decoderMemory(headers httpmsg.Headers) (size int) {
	for coding := range headers.Tokens("content-encoding") {
		if name := normalizeCoding(coding); name == "br" || name == "zstd" {
			size += maxWindowSize
		} else {
			size += deflateMemory
		}
	}
	return size
}

// newDecoder returns a reader that removes all content codings from the response's body.
func newDecoder(response *httpmsg.Response) (io.ReadCloser, error) {
	codings := slices.Collect(response.Headers.Tokens("content-encoding"))
	if len(codings) > maxCodings {
		return nil, errors.ErrUnsupported
	}
	reader := io.NopCloser(bytes.NewReader(response.Body))
	for _, coding := range slices.Backward(codings) {
		var err error
		if reader, err = newCodingReader(normalizeCoding(coding), reader); err != nil {
			return nil, err
		}
	}
	return reader, nil
}

func newCodingReader(coding string, source io.ReadCloser) (io.ReadCloser, error) {
	switch coding {
	case "identity":
		return source, nil
	case "gzip":
		return gzip.NewReader(source)
	case "deflate":
		return zlib.NewReader(source)
	case "br":
		return io.NopCloser(brotli.NewReader(source)), nil
	case "zstd":
		// With a concurrency of one, the decoder starts no goroutine.
		decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowSize), zstd.WithDecoderLowmem(true))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return nil, errors.ErrUnsupported
}

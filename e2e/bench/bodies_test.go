//go:build bench

package bench

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"mime/multipart"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/idemgate/idemgate/e2e/bench/load"
	"github.com/idemgate/idemgate/internal/testutil"
)

const (
	mebibyte         = 1 << 20
	guardedPath      = "/v1/payments"
	defaultBodyBytes = 1800
)

func newRequest(contentType string, body []byte) load.Request {
	return load.Request{Path: guardedPath, Header: "Content-Type: " + contentType + "\r\n", Body: body}
}

// generatePayment returns JSON of exactly size bytes: nested, with members out of order, as clients write it.
func generatePayment(size int) []byte {
	const start = `{"currency":"usd","amount":12900,"customer":{"id":"cus_9s6XKzkNRiz8i3","email":"jo@example.com"},"capture":true,"items":[`
	const middle, end = `],"description":"`, `"}`
	random := rand.New(rand.NewPCG(1, uint64(size)))
	body := []byte(start)
	for comma := ""; ; comma = "," {
		item := fmt.Sprintf(`%s{"sku":"SKU-%06d","quantity":%d,"price":%d.%02d,"name":"Café table, model %x","tax":{"rate":0.2,"included":false},"gift":null}`,
			comma, random.IntN(1e6), 1+random.IntN(9), random.IntN(500), random.IntN(100), random.Uint32())
		if len(body)+len(item)+len(middle+end) > size {
			break
		}
		body = append(body, item...)
	}
	return append(body, middle+strings.Repeat("x", size-len(body)-len(middle+end))+end...)
}

func newJSONRequest(size int) load.Request {
	return newRequest("application/json", generatePayment(size))
}

func newFormRequest() load.Request {
	form := url.Values{"amount": {"12900"}, "currency": {"usd"}, "customer": {"cus_9s6XKzkNRiz8i3"}}
	for i := range 10 {
		form.Set(fmt.Sprintf("items[%d][sku]", i), fmt.Sprint("SKU-", 7919*i))
		form.Set(fmt.Sprintf("items[%d][name]", i), "Café table & chairs")
	}
	return newRequest("application/x-www-form-urlencoded", []byte(form.Encode()))
}

// The writers below write to memory, and cannot fail.

func newMultipartRequest(fileBytes int) load.Request {
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	_ = parts.WriteField("purpose", "dispute_evidence")
	file, _ := parts.CreateFormFile("file", "receipt.pdf")
	content := make([]byte, fileBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	_, _ = file.Write(content)
	_ = parts.Close()
	return newRequest(parts.FormDataContentType(), body.Bytes())
}

func newGzipRequest(size int) load.Request {
	var body bytes.Buffer
	compressor := gzip.NewWriter(&body)
	_, _ = compressor.Write(generatePayment(size))
	_ = compressor.Close()
	r := newRequest("application/json", body.Bytes())
	r.Header += "Content-Encoding: gzip\r\n"
	return r
}

// loadDefaultRequests returns one payment, or every JSON file in BODIES.
func (l *runner) loadDefaultRequests() (requests []load.Request) {
	if *bodies == "" {
		return []load.Request{newJSONRequest(defaultBodyBytes)}
	}
	entries, err := os.ReadDir(*bodies)
	testutil.Must(l.t, err)
	for _, entry := range entries {
		if entry.IsDir() || !strings.EqualFold(filepath.Ext(entry.Name()), ".json") {
			continue
		}
		path := filepath.Join(*bodies, entry.Name())
		body, err := os.ReadFile(path)
		testutil.Must(l.t, err)
		body = bytes.TrimPrefix(body, []byte("\ufeff")) // the Node peers cannot parse one
		if err := json.Unmarshal(body, new(json.RawMessage)); err != nil {
			l.t.Fatalf("%s: %v", path, err)
		}
		if len(body) > mebibyte {
			l.t.Fatalf("%s is over 1 MiB, the default maxRequestBytes", path)
		}
		requests = append(requests, newRequest("application/json", body))
	}
	if len(requests) == 0 {
		l.t.Fatalf("%s contains no .json file", *bodies)
	}
	return requests
}

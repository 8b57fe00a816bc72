package trace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/idemgate/idemgate/internal/strict"
)

const (
	// maxTraces is the number of traces that one search returns at most.
	maxTraces        = 1000
	maxResponseBytes = 256 << 20
	requestTimeout   = time.Minute
)

// jaegerClient reads Jaeger's query service.
type jaegerClient struct {
	base    *url.URL
	headers http.Header
	period  timeRange
}

func newJaegerClient(address string, headerLines []string, period timeRange) (*jaegerClient, error) {
	base, err := url.Parse(strings.TrimSpace(address))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" {
		return nil, errors.New("--jaeger: expected a URL such as http://jaeger:16686")
	}
	base.RawQuery, base.Fragment = "", ""
	headers := http.Header{}
	for _, line := range headerLines {
		name, value, found := strings.Cut(line, ":")
		if !found {
			return nil, errors.New("-H: expected 'Name: value'")
		}
		headers.Add(name, strings.TrimSpace(value))
	}
	return &jaegerClient{base, headers, period}, nil
}

// formatTraceURL returns the address of a trace in Jaeger's UI, without credentials.
func (c *jaegerClient) formatTraceURL(traceID string) string {
	address := c.base.JoinPath("trace", url.PathEscape(traceID))
	address.User = nil
	return address.String()
}

func getJSON[Result any](ctx context.Context, c *jaegerClient, path string, parameters url.Values) (result Result, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	address := c.base.JoinPath(path)
	name := address.Redacted()
	address.RawQuery = parameters.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return result, err
	}
	request.Header = c.headers.Clone()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return result, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes+1))
	switch {
	case err != nil:
		return result, fmt.Errorf("reading %s: %w", name, err)
	case response.StatusCode != http.StatusOK:
		return result, fmt.Errorf("%s returned status %d: %s", name, response.StatusCode, strict.Quote(string(body[:min(len(body), 200)])))
	case len(body) > maxResponseBytes:
		return result, fmt.Errorf("%s returned more than %d MiB; search a shorter --window", name, maxResponseBytes>>20)
	}
	if err = json.Unmarshal(body, &result); err != nil {
		return result, fmt.Errorf("%s is not Jaeger's query API: %w", name, err)
	}
	return result, nil
}

func (c *jaegerClient) listServices(ctx context.Context) ([]string, error) {
	result, err := getJSON[struct{ Services []string }](ctx, c, "api/v3/services", nil)
	return result.Services, err
}

// findTraces returns the traces in which a span of service matches q. It uses the API of
// Jaeger's UI, because /api/v3/traces ignores attributes in Jaeger 1.
func (c *jaegerClient) findTraces(ctx context.Context, service string, q query) ([]jaegerTrace, error) {
	parameters := url.Values{
		"service": {service}, "limit": {strconv.Itoa(maxTraces)},
		"start": {strconv.FormatInt(max(c.period.start.UnixMicro(), 0), 10)}, "end": {strconv.FormatInt(c.period.end.UnixMicro(), 10)},
	}
	for name, value := range q {
		parameters.Add("tag", name+":"+value)
	}
	result, err := getJSON[struct {
		Data   []jaegerTrace
		Errors []struct{ Msg string }
	}](ctx, c, "api/traces", parameters)
	if err == nil && len(result.Errors) > 0 {
		err = fmt.Errorf("searching service %s: %s", strict.Quote(service), strict.Quote(result.Errors[0].Msg))
	}
	return result.Data, err
}

type jaegerTrace struct {
	TraceID   string
	Processes map[string]struct{ ServiceName string }
	Spans     []struct {
		SpanID, OperationName, ProcessID string
		StartTime, Duration              int64
		References                       []struct{ RefType, TraceID, SpanID string }
		Tags                             []struct {
			Key   string
			Value json.RawMessage
		}
	}
}

func (t *jaegerTrace) convertSpans() (spans []*span) {
	for _, source := range t.Spans {
		s := &span{
			id: spanID{t.TraceID, source.SpanID}, name: source.OperationName, service: t.Processes[source.ProcessID].ServiceName,
			start: time.UnixMicro(source.StartTime), duration: time.Duration(source.Duration) * time.Microsecond, attributes: map[string]string{},
		}
		for _, reference := range source.References {
			if id := (spanID{reference.TraceID, reference.SpanID}); reference.RefType == "CHILD_OF" {
				s.parentID = id
			} else {
				s.links = append(s.links, id)
			}
		}
		for _, tag := range source.Tags {
			// All of idemgate's attributes are strings.
			var value string
			if json.Unmarshal(tag.Value, &value) == nil {
				s.attributes[tag.Key] = value
			}
		}
		spans = append(spans, s)
	}
	return spans
}

package record

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/store"
)

// maxOutcomesBytes limits the file of --from, which is validated whole before any record is changed.
const maxOutcomesBytes = 256 << 20

// outcomeLine is one line of the file of --from.
type outcomeLine struct {
	ID     string     `json:"id"`
	Policy string     `json:"policy"`
	Route  string     `json:"route"`
	Key    string     `json:"key"`
	Scope  stringList `json:"scope"`

	Outcome string                `json:"outcome"`
	Status  int                   `json:"status"`
	Headers map[string]stringList `json:"headers"`
	// Body is a string with the body's text, or any other JSON value that is the body.
	Body   jsontext.Value `json:"body"`
	Reason string         `json:"reason"`
}

// stringList is written as one string, or as a list of strings.
type stringList []string

func (l *stringList) UnmarshalJSON(data []byte) error {
	if jsontext.Value(data).Kind() == '"' {
		*l = stringList{""}
		return json.Unmarshal(data, &(*l)[0])
	}
	return json.Unmarshal(data, (*[]string)(l))
}

func (r *resolution) settleFile(cmd *cobra.Command, s *session) error {
	data, err := readInput(cmd, r.from, maxOutcomesBytes)
	if err != nil {
		return err
	}
	if len(data) > maxOutcomesBytes {
		return fmt.Errorf("--from is larger than %d MiB; split the file", maxOutcomesBytes>>20)
	}
	var instructions []instruction
	lineByID, lineNumber := map[store.ID]int{}, 0
	for text := range bytes.Lines(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		if lineNumber++; len(bytes.TrimSpace(text)) == 0 {
			continue
		}
		next, err := r.parseLine(s, text)
		if earlier := lineByID[next.identity.ID]; err == nil && earlier != 0 {
			err = fmt.Errorf("line %d names the same record", earlier)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w; no record was changed", r.from, lineNumber, err)
		}
		instructions, lineByID[next.identity.ID] = append(instructions, next), lineNumber
	}
	if instructions == nil {
		return fmt.Errorf("%s has no lines", r.from)
	}
	return r.settleAll(cmd, s, instructions)
}

func (r *resolution) parseLine(s *session, text []byte) (instruction, error) {
	var line outcomeLine
	if err := json.Unmarshal(text, &line, json.RejectUnknownMembers(true)); err != nil {
		return instruction{}, err
	}
	next := instruction{reason: line.Reason}
	switch strings.ToLower(strings.TrimSpace(line.Outcome)) {
	case "executed":
		next.executed = true
	case "not_executed":
	default:
		return next, fmt.Errorf(`outcome: expected "executed" or "not_executed", found %s`, strict.Quote(line.Outcome))
	}
	if line.Body.Kind() == 'n' {
		line.Body = nil
	}
	hasResponse := line.Status != 0 || len(line.Headers) > 0 || line.Body != nil
	switch {
	case len(line.Reason) > maxSettlementBytes:
		return next, fmt.Errorf("reason is longer than %d bytes", maxSettlementBytes)
	case hasResponse && !next.executed:
		return next, errors.New("a not_executed record takes no status, headers or body")
	case hasResponse && line.Key == "":
		return next, errors.New("a response needs key and scope, because the record is encrypted with them")
	case line.Key == "" && line.ID == "":
		return next, errors.New("expected id, or key and scope")
	}
	var err error
	if line.ID != "" {
		if next.identity.ID, err = store.ParseHash(strings.TrimSpace(line.ID)); err != nil {
			return next, fmt.Errorf("id: %w", err)
		}
	}
	if line.Key == "" {
		return next, nil
	}

	name := recordName{policy: cmp.Or(line.Policy, r.policy), route: cmp.Or(line.Route, r.route), key: line.Key, scope: line.Scope}
	c, err := name.findUnique(s)
	if err != nil {
		return next, err
	}
	if line.ID != "" && next.identity.ID != c.ID {
		return next, fmt.Errorf("key and scope name the record %s, which differs from id", c.ID)
	}
	if next.identity = c.Identity; hasResponse {
		next.response, err = line.parseResponse(c.route.MaxResponseBytes)
	}
	return next, err
}

func (l *outcomeLine) parseResponse(maxBodyBytes int) (*httpmsg.Response, error) {
	body := []byte(l.Body)
	if l.Body.Kind() == '"' {
		var err error
		if body, err = jsontext.AppendUnquote(nil, l.Body); err != nil {
			return nil, err
		}
	}
	if len(body) > maxBodyBytes {
		return nil, fmt.Errorf("body is larger than the route's maxResponseBytes (%d)", maxBodyBytes)
	}
	var headerLines []string
	for _, name := range slices.Sorted(maps.Keys(l.Headers)) {
		if strings.Contains(name, ":") {
			return nil, fmt.Errorf("%s is not a header name", strict.Quote(name))
		}
		for _, value := range l.Headers[name] {
			headerLines = append(headerLines, name+":"+value)
		}
	}
	response, err := parseResponseHead(l.Status, headerLines, len(body) > 0)
	response.Body = body
	return &response, err
}

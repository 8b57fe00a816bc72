package openapi

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/policy"
)

// DraftOptions holds the values that a description does not provide. All may be empty.
type DraftOptions struct {
	// Name is the policy's name. The default comes from the description's title.
	Name string
	// ScopeHeader names the caller.
	ScopeHeader string
	// DescriptorSetFile is the path of the description's descriptor set. Without it, the draft embeds the set.
	DescriptorSetFile string
}

// Draft is an initial policy in observe mode, with a route for each write operation. Whole bodies are
// fingerprinted; fields that appear volatile are only listed in comments.
type Draft struct {
	Text []byte
	// RoutesToReview names the routes that may fail or run twice if they are enforced as drafted.
	RoutesToReview []string
}

// Draft generates a policy.
func (s *Spec) Draft(options DraftOptions) (*Draft, error) {
	routes, skipped := s.routes()
	if len(routes) == 0 {
		return nil, errors.New(strings.Join(append([]string{"the description has no write operation to guard"}, skipped...), "\n"))
	}
	draft, credential, keyFinder := &Draft{}, "", newFieldFinder(isPossibleKey)
	if options.ScopeHeader == "" {
		credential = findCommonCredential(routes)
	}
	for _, r := range routes {
		r.selectBodyFormat()
		r.selectKey(keyFinder)
		r.selectScope(credential)
		r.checkBodies()
		if len(r.questions) > 0 {
			draft.RoutesToReview = append(draft.RoutesToReview, r.name)
		}
	}
	w := &writer{
		volatileFinder: newFieldFinder(isVolatile), defaultKey: findCommonKeyHeader(routes),
		hasDeclaredKey: slices.ContainsFunc(routes, func(r *route) bool { return len(r.key.sources) > 0 }),
	}
	w.line("apiVersion: %s", policy.APIVersion)
	w.line("# The name is a part of every record's identity: choose it once.")
	w.line("name: %s", formatScalar(cmp.Or(options.Name, truncateName(toKebabCase(s.title)), "service")))
	w.descriptorSet(s.descriptorSet, options.DescriptorSetFile)
	w.line("defaults:")
	w.line("  # Watch the metrics, then change this to enforce, here or route by route.")
	if len(draft.RoutesToReview) > 0 {
		w.line("  # A route marked REVIEW has its own mode. Remove that once you have resolved the comment.")
	}
	w.line("  mode: observe")
	w.scope(options.ScopeHeader, credential)
	if !w.hasDeclaredKey {
		w.line("  # The description declares no key. Only requests with this header are guarded, so change it if clients use another.")
	}
	if !w.hasDeclaredKey || w.defaultKey.policyName() != standardKey.policyName() {
		w.line("  keyFrom: %s", w.defaultKey)
	}
	w.line("routes:")
	for _, r := range routes {
		w.route(r)
	}
	for _, reason := range skipped {
		w.line("  # No route for %s.", reason)
	}
	draft.Text = w.Bytes()
	readDescriptorSet := func(_, _ string) ([]byte, error) { return s.descriptorSet, nil }
	if _, err := policy.ParseFiles([]policy.File{{Name: "the drafted policy", Data: draft.Text}}, readDescriptorSet); err != nil {
		return nil, err
	}
	return draft, nil
}

type writer struct {
	bytes.Buffer
	volatileFinder *fieldFinder
	defaultKey     keySource
	// hasDeclaredKey is set if any route has key sources.
	hasDeclaredKey bool
}

// line writes one line. Text from the description must be escaped with formatScalar or Quote, in comments too.
func (w *writer) line(format string, args ...any) {
	fmt.Fprintf(w, format+"\n", args...)
}

func (w *writer) descriptorSet(data []byte, path string) {
	switch {
	case data == nil:
	case path == "":
		w.line("descriptorSet: %s", strconv.Quote(base64.StdEncoding.EncodeToString(data)))
	default:
		w.line("# A relative path starts at this file's directory.")
		w.line("descriptorSetFile: %s", formatScalar(path))
	}
}

func (w *writer) scope(header, credential string) {
	switch {
	case header != "":
		w.line("  scope: [{header: %s}]", formatScalar(header))
	case credential != "":
		w.line("  # All callers share one key space, which suits only random keys, and a retry with a renewed token gets 409.")
		w.line("  # If an earlier filter sets a header that names the caller, use that instead: [{header: x-account-id}]")
		w.line("  scope: [{credential: %s}]", formatScalar(credential))
	default:
		w.line("  # CHANGE THIS to a header that names the caller and that an earlier filter sets. A keyed request without it gets 400.")
		w.line("  scope: [{header: x-account-id}]")
	}
}

func (w *writer) route(r *route) {
	first := r.operations[0]
	w.line("  %s:", formatScalar(r.name))
	if r.widened || len(r.operations) > 1 {
		var paths []string
		for _, o := range r.operations {
			paths = append(paths, o.paths[0].String())
		}
		w.line("    # Stands for %s, which a pattern cannot match exactly.", List(paths))
	}
	// A pattern is percent-encoded, so only a final colon could end a plain scalar.
	if match := r.pattern.String(); strings.HasSuffix(match, ":") {
		w.line("    match: %s", strconv.Quote(match))
	} else {
		w.line("    match: %s", match)
	}
	for _, path := range first.paths[1:min(len(first.paths), maxListed)] {
		r.addNote("Another server has this at %s. If clients use that path, it needs a route too.", strict.Quote(path.String()))
	}
	w.routeSettings(r)
	fields, query := r.listVolatileFields(w.volatileFinder)
	if len(fields)+len(query) > 0 {
		w.line("    # These may differ between attempts. Leave out only those that are no part of the intent:")
		w.line("    # fingerprint:")
		w.commentedList("exclude", fields)
		w.commentedList("ignoreQuery", query)
	}
}

func (w *writer) routeSettings(r *route) {
	for _, question := range r.questions {
		w.line("    # REVIEW: %s", question)
	}
	if len(r.questions) > 0 {
		w.line("    mode: observe")
	}
	for _, note := range r.notes {
		w.line("    # %s", note)
	}
	if r.credential != "" {
		w.line("    scope: [{credential: %s}]", formatScalar(r.credential))
	}
	if r.bodyFormat != canon.AutoFormat {
		w.line("    bodyFormat: %s", r.bodyFormat)
	}
	if r.key.isRequired {
		w.line("    key: required")
	}
	switch sources := r.key.sources; {
	case len(sources) == 0 && w.hasDeclaredKey:
		w.line("    # No key is declared, so only requests with the header %s are guarded.", w.defaultKey.name)
	case len(sources) > 1 || len(sources) == 1 && sources[0].policyName() != w.defaultKey.policyName():
		w.line("    keyFrom: %s", formatKeySources(sources))
	}
}

func (w *writer) commentedList(setting string, items []string) {
	if len(items) == 0 {
		return
	}
	for i := range items {
		items[i] = formatScalar(items[i])
	}
	slices.Sort(items)
	w.line("    #   %s: [%s]", setting, strings.Join(slices.Compact(items), ", "))
}

var (
	plainScalar  = regexp.MustCompile(`^[A-Za-z/][A-Za-z0-9/*~._-]*$`)
	reservedWord = regexp.MustCompile(`^(?i:null|true|false|yes|no|on|off|y|n)$`)
)

// formatScalar formats text as a YAML string, with quotes if needed.
func formatScalar(text string) string {
	if plainScalar.MatchString(text) && !reservedWord.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

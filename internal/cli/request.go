package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// requestFlags describe a request, for fingerprint and diff.
type requestFlags struct {
	policy, config, descriptorSet string
	headers                       []string
	candidate, json               bool
}

func (f *requestFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.policy, "policy", "", "use the map of the matching route in the policies at `PATH` (default: the whole body)")
	cmd.Flags().StringVar(&f.descriptorSet, "descriptor-set", "", "without a policy, find the gRPC method TARGET in this FileDescriptorSet `FILE`")
	cmd.Flags().StringArrayVarP(&f.headers, "header", "H", nil, "a request `HEADER`, as 'Name: value'; may be repeated")
	cmd.Flags().BoolVar(&f.candidate, "candidate", false, "use the route's candidate map")
	cmd.Flags().BoolVar(&f.json, "json", false, "print JSON")
}

// request is a request without its body, and the fingerprint map that applies to it.
type request struct {
	head canon.Request
	// secrets is nil without --config.
	secrets []*store.Secret
	version policy.Version
	// route is nil without a policy.
	route *policy.Route
	// messageType is set if the body is a gRPC message in JSON, which must be encoded first.
	messageType protoreflect.MessageDescriptor
}

// resolve parses the arguments METHOD TARGET FILE... and selects the fingerprint map.
func (f *requestFlags) resolve(cmd *cobra.Command, args []string) (*request, error) {
	if err := errors.Join(rejectEmptyFlags(cmd, "policy", "descriptor-set"), checkStdin(append([]string{f.policy, f.config, f.descriptorSet}, args[2:]...)...)); err != nil {
		return nil, err
	}
	head, host, err := parseRequestHead(args[0], args[1], f.headers)
	if err != nil {
		return nil, usageError(cmd, err)
	}
	r := &request{head: head}
	var set *policy.Set
	var config *settings.Settings
	if f.config != "" {
		if config, r.secrets, err = loadSecrets(cmd, f.config); err != nil {
			return nil, err
		}
	}
	switch {
	case f.descriptorSet != "" && (f.policy != "" || config != nil):
		return nil, usageError(cmd, errors.New("a policy has its own descriptorSet, so --descriptor-set cannot be used with --policy or --config"))
	case f.policy != "":
		set, err = loadPolicies(cmd, f.policy)
	case config != nil:
		set, err = config.Policies.Load()
	default:
		if f.candidate {
			return nil, usageError(cmd, errors.New("--candidate needs --policy"))
		}
		return r, f.selectDefaultMap(cmd, r)
	}
	if err != nil {
		return nil, err
	}
	if r.route, err = findRoute(set, head.Method, host, head.Target); err != nil {
		return nil, err
	}
	r.setDefaultContentType(r.route.RPC)
	r.head.Path = r.route.CleanPath(head.Target)
	r.head.Limit, r.version = r.route.MaxRequestBytes, r.route.Fingerprint
	if f.candidate {
		if r.version = r.route.Candidate; r.version.Map == nil {
			return nil, fmt.Errorf("route %s has no candidate", r.route.Name)
		}
	}
	return r, nil
}

// selectDefaultMap selects the whole body, as a message if there is a descriptor set.
func (f *requestFlags) selectDefaultMap(cmd *cobra.Command, r *request) (err error) {
	var options canon.Options
	var method protoreflect.MethodDescriptor
	if f.descriptorSet != "" {
		services, err := loadDescriptorSet(cmd, f.descriptorSet)
		if err != nil {
			return err
		}
		if method, err = services.FindRPC(r.head.Target); err != nil {
			return err
		}
		options.Message = method.Input()
	}
	r.setDefaultContentType(method)
	r.version, err = policy.NewVersion("", options)
	return err
}

// setDefaultContentType makes a body without a Content-Type JSON, or a call of method if that is not nil.
func (r *request) setDefaultContentType(method protoreflect.MethodDescriptor) {
	if _, count := r.head.Headers.Find("content-type"); count > 0 {
		return
	}
	contentType := "application/json"
	if method != nil {
		contentType, r.messageType = "application/grpc", method.Input()
	}
	r.head.Headers = append(r.head.Headers, httpmsg.Field{Name: "content-type", Value: contentType})
}

func parseRequestHead(method, target string, lines []string) (head canon.Request, host string, err error) {
	if !httpguts.ValidHeaderFieldName(method) {
		return head, "", fmt.Errorf("%s is not a method", strict.Quote(method))
	}
	// url.Parse is not used, because it would re-encode the path.
	if scheme, rest, _ := strings.Cut(target, "://"); strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https") {
		end := strings.IndexAny(rest+"/", "/?#")
		host, target = rest[:end], "/"+strings.TrimPrefix(rest[end:], "/")
	}
	if target, _, _ = strings.Cut(target, "#"); !strings.HasPrefix(target, "/") {
		return head, "", fmt.Errorf("the target must be a path such as /v1/payments, or a URL; found %s", strict.Quote(target))
	}
	head = canon.Request{Method: strings.ToUpper(method), Target: target, Limit: canon.MaxBody}
	for _, line := range lines {
		name, value, found := strings.Cut(line, ":")
		name, value = strings.ToLower(name), strings.Trim(value, " \t")
		switch {
		case !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return head, "", errors.New("-H takes 'Name: value', on one line")
		case name == "host":
			host = value
		default:
			head.Headers = append(head.Headers, httpmsg.Field{Name: name, Value: value})
		}
	}
	return head, host, nil
}

// findRoute returns the route that matches a request. If host is empty, it tries each policy's first host and requires a unique match.
func findRoute(set *policy.Set, method, host, target string) (*policy.Route, error) {
	found := set.Match(method, host, target)
	for _, route := range set.Routes() {
		if hosts := set.Hosts(route); host == "" && len(hosts) > 0 {
			other := set.Match(method, hosts[0], target)
			if found != nil && other != nil && other != found {
				return nil, fmt.Errorf("both %s/%s and %s/%s match; name the host, as in -H 'Host: %s'", found.Policy, found.Name, other.Policy, other.Name, hosts[0])
			}
			if other != nil {
				found = other
			}
		}
	}
	if found == nil {
		return nil, fmt.Errorf("no route guards %s", strict.Quote(method+" "+host+target))
	}
	return found, nil
}

// canonicalize returns the canonical form of the request with the body at path, or with no body if path is empty.
func (r *request) canonicalize(cmd *cobra.Command, path string) (*canon.Form, error) {
	complete := r.head
	if path != "" {
		file, err := openInput(cmd, path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if complete.Body, err = io.ReadAll(io.LimitReader(file, int64(complete.Limit)+1)); err != nil {
			return nil, err
		}
	}
	if len(complete.Body) > complete.Limit {
		return nil, r.newSizeLimitError(path)
	}
	if r.messageType != nil {
		var err error
		if complete.Body, err = encodeGRPCBody(r.messageType, complete.Body); err != nil {
			return nil, fmt.Errorf("%s: %w", displayName(path), err)
		}
	}
	form, err := r.version.Map.Canonicalize(complete)
	switch {
	case errors.Is(err, canon.ErrTooLarge):
		return nil, r.newSizeLimitError(path)
	case err != nil:
		return nil, fmt.Errorf("%s, read as %s: %w", displayName(path), strict.Quote(complete.Headers.Get("content-type")), err)
	case form.MatchedNothing():
		fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s: no included pointer finds a value, so the whole body is fingerprinted\n", displayName(path))
	}
	return form, nil
}

func (r *request) newSizeLimitError(path string) error {
	if r.route == nil {
		return fmt.Errorf("%s: larger than the limit of %d MiB", displayName(path), canon.MaxBody>>20)
	}
	return fmt.Errorf("%s: larger than the maxRequestBytes of route %s (%d)", displayName(path), r.route.Name, r.head.Limit)
}

// mapReference is the part of the JSON output that names the map.
type mapReference struct {
	Policy  string `json:"policy"`
	Route   string `json:"route"`
	Version string `json:"version"`
}

func (r *request) mapReference() mapReference {
	if r.route == nil {
		return mapReference{Version: r.version.Label}
	}
	return mapReference{r.route.Policy, r.route.Name, r.version.Label}
}

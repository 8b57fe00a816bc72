package flagvalue

import (
	"errors"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/policy"
)

// AssignScope returns a value for each of the route's scope sources: by name if every value has the form NAME=VALUE, otherwise by position.
func AssignScope(route *policy.Route, values []string) ([]string, error) {
	sources := route.Scope
	if len(sources) == 0 {
		if len(values) > 0 && !slices.Equal(values, []string{"shared"}) {
			return nil, errors.New("all callers share one scope: write --scope shared")
		}
		return nil, nil
	}
	named, hint := make([]string, 0, len(sources)), ""
	for _, source := range sources {
		hint += " --scope " + FormatSourceName(source.Name) + "=VALUE"
		for _, text := range values {
			if label, value, ok := strings.Cut(text, "="); ok && isNamed(source, label) {
				named = append(named, value)
				break
			}
		}
	}
	if len(values) != len(sources) || (len(named) > 0 && len(named) < len(sources)) {
		return nil, errors.New("name the caller with" + hint)
	}
	if len(named) > 0 {
		return named, nil
	}
	return values, nil
}

// NormalizeScope returns the scope that the filter derives from the result of AssignScope.
func NormalizeScope(route *policy.Route, values []string) (scope httpmsg.Headers) {
	for i, source := range route.Scope {
		scope = append(scope, httpmsg.Field{Name: source.Name, Value: normalizeScopeValue(route, source, values[i])})
	}
	return scope
}

// FormatSourceName turns "header:x-account-id" into "x-account-id" and "body:/account" into "/account".
func FormatSourceName(source string) string {
	if pointer, ok := strings.CutPrefix(source, "body:"); ok {
		return pointer
	}
	return strings.TrimPrefix(source, "header:")
}

func isNamed(source policy.Source, label string) bool {
	if source.Kind != policy.BodySource {
		label = strings.ToLower(label)
	}
	return label == source.Name || label == FormatSourceName(source.Name)
}

func normalizeScopeValue(route *policy.Route, source policy.Source, value string) string {
	switch source.Kind {
	case policy.HostSource:
		return policy.CleanHost(value)
	case policy.PathSource:
		return route.CleanPath(value)
	case policy.HeaderSource:
		return strings.Trim(value, " \t\r\n")
	}
	return value
}

package policy

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/idemgate/idemgate/internal/strict"
)

// routeBuilder accumulates a route's settings: the built-in values, then the policy's defaults, then its own.
type routeBuilder struct {
	Route
	fingerprint, candidate *mapDefinition
	// explicitRelease and explicitUnknown hold the statuses that the policy states, without the built-in ones.
	explicitRelease, explicitUnknown Statuses
	// defaultValues and routeValues are the mappings that were read.
	defaultValues, routeValues strict.Object
}

// positions records where the parts of a route are defined.
type positions struct {
	order                            int
	match, scope, keyFrom, correlate strict.Position
	fingerprint, candidate           *mapDefinition
}

// builtInSettings returns a builder with the default of every setting.
var builtInSettings = sync.OnceValue(func() routeBuilder {
	var text strings.Builder
	for _, f := range settingFields {
		if f.defaultJSON != "" {
			fmt.Fprintf(&text, "%s: %s\n", f.name, f.defaultJSON)
		}
	}
	var report strict.Report
	builder := routeBuilder{fingerprint: &mapDefinition{}}
	for _, value := range report.Documents("built-in settings", []byte(text.String())) {
		readFields(&builder, value, settingFields)
	}
	if err := report.Err(); err != nil {
		panic(err)
	}
	builder.explicitRelease, builder.explicitUnknown = Statuses{}, Statuses{}
	return builder
})

// explicit returns a setting as the route or the policy's defaults state it. A built-in value is absent.
func (d *routeBuilder) explicit(name string) strict.Value {
	if value := d.routeValues.Get(name); value.Present() {
		return value
	}
	return d.defaultValues.Get(name)
}

// finish validates the combination of settings and fills in e. route is the route's mapping, for error positions.
func (d *routeBuilder) finish(e *entry, route strict.Value, maps mapCache) {
	switch {
	case d.explicit("scope").Present():
		e.positions.scope = d.explicit("scope").Position()
	case d.Mode != Off:
		route.Errorf("no scope, here or under defaults; say who the caller is, such as scope: [{header: x-account-id}], or write scope: shared if all callers may see each other's responses")
	}
	if value := d.explicit("keyFrom"); value.Present() {
		e.positions.keyFrom = value.Position()
	}
	if value := d.explicit("correlate"); value.Present() {
		e.positions.correlate = value.Position()
	}
	d.bindKeySources()
	d.bindReferences()
	d.checkResolver()
	d.checkTimes()
	d.separateStatuses()

	e.Route, e.positions.match = d.Route, d.explicit("match").Position()
	e.Method, e.Path = e.pattern.Method, e.pattern.Path
	e.positions.fingerprint, e.positions.candidate = d.fingerprint, d.candidate
	e.Fingerprint = maps.compile(d.fingerprint, &d.Route, route)
	if d.candidate != nil {
		e.Candidate = maps.compile(d.candidate, &d.Route, route)
	}
	if e.RPC != nil && e.Fingerprint.Map != nil {
		d.checkFieldNames(e)
		e.bindPointers()
	}
}

func (d *routeBuilder) checkTimes() {
	check := func(value strict.Value, duration time.Duration) {
		if value.Present() && duration > d.Retention {
			value.Errorf("%s is longer than the retention of %s, so the record could expire first",
				strict.FormatDuration(duration), strict.FormatDuration(d.Retention))
		}
	}
	check(d.explicit("lease"), d.Lease)
	check(d.explicit("wait"), d.Wait)
	check(d.explicit("timeout"), d.Timeout)
	check(d.explicit("completionTimeout"), d.CompletionTimeout)
	d.Lease, d.CompletionTimeout = min(d.Lease, d.Retention), min(d.CompletionTimeout, d.Retention)
}

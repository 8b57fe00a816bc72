package charts

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

const (
	filterPrefix   = "envoy.filters.http."
	moduleFilter   = filterPrefix + "dynamic_modules"
	injectorFilter = filterPrefix + "credential_injector"
	routerFilter   = filterPrefix + "router"
)

// lastFilters are the filters that must follow idemgate. Every other filter must precede it.
var lastFilters = []string{injectorFilter, filterPrefix + "dynamic_forward_proxy", filterPrefix + "alternate_protocols_cache", routerFilter}

type filterPosition struct {
	Name   string `json:"name"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// readDefaultOrder extracts the filter types and their default order from Envoy Gateway's source.
func readDefaultOrder(t *testing.T) []string {
	names := map[string]string{}
	for _, match := range regexp.MustCompile(`(\w+) EnvoyFilter = "(.+)"`).FindAllSubmatch(readGatewayFile(t, "api/v1alpha1/envoyproxy_types.go"), -1) {
		names[string(match[1])] = string(match[2])
	}
	ranks := map[string]int{}
	source := readGatewayFile(t, "internal/xds/translator/httpfilters.go")
	for _, match := range regexp.MustCompile(`(?s)case isFilterType\(filter, egv1a1\.(\w+)\):.*?order = (\d+)`).FindAllSubmatch(source, -1) {
		ranks[names[string(match[1])]], _ = strconv.Atoi(string(match[2]))
	}
	if len(ranks) != len(names) || ranks[moduleFilter] == 0 {
		t.Fatalf("found the order of %d of %d filter types", len(ranks), len(names))
	}
	return slices.SortedFunc(maps.Keys(ranks), func(a, b string) int { return cmp.Compare(ranks[a], ranks[b]) })
}

// applyFilterOrder models Envoy Gateway's sortHTTPFilters, with one element for all filters of a type.
func applyFilterOrder(filters []string, entries []filterPosition) []string {
	for _, entry := range entries {
		remaining := slices.DeleteFunc(slices.Clone(filters), func(name string) bool { return name == entry.Name })
		index := slices.Index(remaining, cmp.Or(entry.Before, entry.After))
		if index < 0 || len(remaining) == len(filters) {
			continue
		}
		if entry.Before == "" {
			index++
		}
		filters = slices.Insert(remaining, index, entry.Name)
	}
	return filters
}

// findMisplacedFilter returns a filter that is on the wrong side of idemgate, or "".
func findMisplacedFilter(filters []string) string {
	moduleIndex := slices.Index(filters, moduleFilter)
	for index, name := range filters {
		if slices.Contains(lastFilters, name) != (index > moduleIndex) {
			return name
		}
	}
	return ""
}

// generateEntries draws from a few filter types, so that chains and cycles are frequent.
func generateEntries(random *rand.Rand, defaultOrder []string) []filterPosition {
	orderable := defaultOrder[:len(defaultOrder)-1]
	var names []string
	for _, index := range random.Perm(len(orderable))[:5] {
		names = append(names, orderable[index])
	}
	entries := make([]filterPosition, 1+random.IntN(5))
	for i := range entries {
		pair := random.Perm(len(names))
		entries[i] = filterPosition{Name: names[pair[0]], Before: names[pair[1]]}
		if random.IntN(2) == 0 {
			entries[i] = filterPosition{Name: names[pair[0]], After: names[pair[1]]}
		}
	}
	return entries
}

// validateEnvoyProxies returns the result of Envoy Gateway's validator for each spec: "ok", or the error.
func validateEnvoyProxies(t *testing.T, specs []string) []string {
	validator := exec.Command("go", "run", "-C", filepath.Join(testutil.Root(), "tools", "gatewaycheck"), ".")
	validator.Stdin = strings.NewReader(`{"spec": ` + strings.Join(specs, `} {"spec": `) + "}")
	results := strings.Split(strings.TrimSpace(run(t, validator)), "\n")
	if len(results) != len(specs) {
		t.Fatalf("got %d results for %d resources", len(results), len(specs))
	}
	return results
}

func TestAcceptedFilterOrdersAreSafe(t *testing.T) {
	t.Parallel()
	defaultOrder, random := readDefaultOrder(t), rand.New(rand.NewPCG(1, 2))
	if findMisplacedFilter(defaultOrder) == "" {
		t.Fatal("the check accepts Envoy Gateway's default order, in which modules precede RBAC")
	}
	fixedCases := [][]filterPosition{
		nil,
		{{Name: filterPrefix + "jwt_authn", After: filterPrefix + "local_ratelimit"}},
		{{Name: filterPrefix + "ext_authz", Before: moduleFilter}},
	}
	cases := slices.Clone(fixedCases)
	for range 80 {
		cases = append(cases, generateEntries(random, defaultOrder))
	}

	accepted := []string{string(render(t, platformChart, exampleValues(platformChart, "existing-store")).find(t, "EnvoyProxy", "").Spec)}
	var cyclic []string
	for i, entries := range cases {
		spec := toJSON(t, jsonObject{"filterOrder": entries})
		output, err := helmTemplate(t, platformChart, exampleValues(platformChart, "everything"), "--show-only=templates/envoyproxy.yaml", writeValues(t, "envoyGateway: {spec: %s}", spec)).CombinedOutput()
		switch {
		case err == nil:
			accepted = append(accepted, string(parseObjects(t, string(output)).find(t, "EnvoyProxy", "").Spec))
		case i < len(fixedCases) || !strings.Contains(string(output), "envoyGateway.spec.filterOrder"):
			t.Fatalf("%s: %v\n%s", spec, err, output)
		case strings.Contains(string(output), "has a cycle"):
			cyclic = append(cyclic, spec)
		}
	}
	if len(accepted) < 20 || len(cyclic) < 3 {
		t.Fatalf("too few cases: %d accepted, %d cyclic", len(accepted), len(cyclic))
	}
	t.Logf("%d accepted, %d cyclic", len(accepted), len(cyclic))

	// Envoy Gateway discards a filterOrder that its validator rejects.
	specs := slices.Concat(accepted, cyclic)
	for i, result := range validateEnvoyProxies(t, specs) {
		if i < len(accepted) && result != "ok" || i >= len(accepted) && !strings.Contains(result, "cycle") {
			t.Errorf("Envoy Gateway's validator disagrees with the chart: %s for %s", result, specs[i])
		}
	}
	for _, spec := range accepted {
		entries := parse[envoyProxy](t, spec).FilterOrder
		for range 300 {
			present := slices.DeleteFunc(slices.Clone(defaultOrder), func(name string) bool {
				return name != moduleFilter && name != routerFilter && random.IntN(2) == 0
			})
			if order := applyFilterOrder(present, entries); findMisplacedFilter(order) != "" {
				t.Fatalf("%s is on the wrong side of idemgate in %q, with %+v", findMisplacedFilter(order), order, entries)
			}
		}
	}
}

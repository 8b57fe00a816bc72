package policy

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/policy/internal/policytest"
)

func newRPCPolicy(routes ...string) string {
	return policytest.WithRoutes(routes...) + "\ndescriptorSet: " + base64.StdEncoding.EncodeToString(policytest.DescriptorSet("request_id")) + "\n"
}

func TestRouteIsBoundToMethod(t *testing.T) {
	set := mustParse(t, newRPCPolicy("POST /shop.Payments/Create, keyFrom: {body: /requestId}", "POST /shop.Payments/Watch, mode: off", "POST /v1/payments"))
	if routes := set.Routes(); routes[0].RPC.FullName() != "shop.Payments.Create" || routes[1].RPC != nil || routes[2].RPC != nil || len(set.Warnings()) > 0 {
		t.Errorf("got %+v, with the warnings %v", routes, set.Warnings())
	}
}

func TestDescriptorErrors(t *testing.T) {
	for route, expected := range map[string]string{
		"POST /shop.Payments/Watch":                                 "match: shop.Payments.Watch is a streaming method",
		"POST /shop.Payments/Creat":                                 `match: service shop.Payments has no method "Creat"; did you mean "Create"?`,
		"POST /shop.Payments/Create, keyFrom: {body: /id}":          `keyFrom: "/id" matches no field of shop.Request`,
		"POST /shop.Payments/Create, fingerprint: {include: [/id]}": `fingerprint.include[0]: "/id" matches no field of shop.Request`,
	} {
		expectError(t, newRPCPolicy(route), "f:5: routes.r0."+expected)
	}
	for setting, expected := range map[string]string{
		"descriptorSet: '%'":      "descriptorSet: expected a FileDescriptorSet in base64",
		"descriptorSet: c3ludGF4": "descriptorSet: is not a binary FileDescriptorSet",
		"descriptorSetFile: a":    "descriptorSetFile: only a policy that is read from a file",
	} {
		expectError(t, policytest.Header+setting+"\nroutes: {}", "f:3: "+expected)
	}
	for route, expected := range map[string]string{"POST /shop.Payments/{method}": "does not name one method", "POST /shop.Payment/Create": "no route matches a service"} {
		if got := fmt.Sprint(mustParse(t, newRPCPolicy(route)).Warnings()); !strings.Contains(got, expected) {
			t.Errorf("%s: got %s, expected %s", route, got, expected)
		}
	}
}

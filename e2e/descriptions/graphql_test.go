package descriptions_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/graph-gophers/graphql-go"
	"github.com/graph-gophers/graphql-go/relay"
	graphqlclient "github.com/hasura/go-graphql-client"

	"github.com/idemgate/idemgate/e2e/harness"
)

const graphQLSchema = `
type Query { chargeCount: Int! }
type Mutation { charge(requestId: String!, amount: Int!): Charge! }
type Charge { id: String! }
`

const graphQLPolicy = `
apiVersion: idemgate/v1
name: graphql
routes:
  graphql: {match: POST /graphql, scope: shared, keyFrom: {body: /variables/requestId}}
`

// codedError is a GraphQL error with extensions.code.
type codedError string

func (e codedError) Error() string              { return strings.ToLower(string(e)) }
func (e codedError) Extensions() map[string]any { return map[string]any{"code": string(e)} }

type responseHeaderKey struct{}

// chargeResolver throttles the first call, and declines negative amounts.
type chargeResolver struct{ callCount, chargeCount atomic.Int32 }

type chargeResult struct{ ID string }

func (r *chargeResolver) ChargeCount() int32 { return r.chargeCount.Load() }

func (r *chargeResolver) Charge(ctx context.Context, args struct {
	RequestID string
	Amount    int32
},
) (*chargeResult, error) {
	if r.callCount.Add(1) == 1 {
		ctx.Value(responseHeaderKey{}).(http.Header).Set("Idempotency-Outcome", "release")
		return nil, codedError("THROTTLED")
	}
	if args.Amount < 0 {
		return nil, codedError("DECLINED")
	}
	return &chargeResult{fmt.Sprint("charge_", r.chargeCount.Add(1))}, nil
}

func startGraphQLServer(t *testing.T, resolver *chargeResolver) (addr string) {
	handler := &relay.Handler{Schema: graphql.MustParseSchema(graphQLSchema, resolver, graphql.UseFieldResolvers())}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), responseHeaderKey{}, w.Header())))
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// sendCharge returns the charge's id or the error's code, and the response's headers.
func sendCharge(t *testing.T, client *graphqlclient.Client, requestID string, amount int) (result string, header http.Header) {
	var mutation struct {
		Charge struct{ ID string } `graphql:"charge(requestId: $requestId, amount: $amount)"`
	}
	header = http.Header{}
	err := client.Mutate(t.Context(), &mutation, map[string]any{"requestId": requestID, "amount": amount}, graphqlclient.BindResponseHeaders(&header))
	if list, isList := errors.AsType[graphqlclient.Errors](err); isList {
		if networkErr, isHTTPError := errors.AsType[graphqlclient.NetworkError](list[0]); isHTTPError {
			return fmt.Sprint("HTTP ", networkErr.StatusCode()), header
		}
		return fmt.Sprint(list[0].Extensions["code"]), header
	} else if err != nil {
		t.Fatal(err)
	}
	return mutation.Charge.ID, header
}

func TestGraphQLErrorReleasesKey(t *testing.T) {
	runOnEachHost(t, graphQLPolicy, func(t *testing.T) (string, func(*harness.Gateway)) {
		resolver := &chargeResolver{}
		return startGraphQLServer(t, resolver), func(gateway *harness.Gateway) {
			client := graphqlclient.NewClient("http://"+gateway.Addr+"/graphql", &http.Client{Transport: &http.Transport{DisableKeepAlives: true}})
			for _, c := range []struct {
				requestID string
				amount    int
				expected  string
				isReplay  bool
				callCount int32
			}{
				{"K", 100, "THROTTLED", false, 1},
				{"K", 100, "charge_1", false, 2},
				{"K", 100, "charge_1", true, 2},
				{"K", 200, "HTTP 422", false, 2},
				// An error without Idempotency-Outcome is a result like any other.
				{"L", -1, "DECLINED", false, 3},
				{"L", -1, "DECLINED", true, 3},
			} {
				result, header := sendCharge(t, client, c.requestID, c.amount)
				if result != c.expected || (header.Get("Idempotent-Replayed") == "true") != c.isReplay ||
					header.Get("Idempotency-Outcome") != "" || resolver.callCount.Load() != c.callCount {
					t.Errorf("%+v: got %s after %d calls, with %v", c, result, resolver.callCount.Load(), header)
				}
			}
			var query struct{ ChargeCount int }
			if err := client.Query(t.Context(), &query, nil); err != nil || query.ChargeCount != 1 {
				t.Errorf("a query without a key got %+v, %v", query, err)
			}
		}
	})
}

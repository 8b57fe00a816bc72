package canon_test

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/canon/internal/sample"
	"github.com/idemgate/idemgate/internal/testutil"
)

// protobufCase is one order under one map, as JSON and as a gRPC message.
type protobufCase struct {
	name             string
	jsonMap, grpcMap *canon.Map
	json, grpc       canon.Request
}

func listProtobufCases(t testing.TB, itemCount int) (cases []protobufCase) {
	orderType := buildMessageType(t, "proto3",
		"Order; int64 amount 1; string currency 2; bool capture 3; Customer customer 4; string return_url 5; repeated Item items 6; string coupon 7; string created 8",
		"Customer; string id 1; string email 2",
		"Item; string sku 1; string description 2; int32 quantity 3; int64 unit_amount 4; double tax_rate 5")
	text, order := sample.Order(itemCount), dynamicpb.NewMessage(orderType)
	testutil.Must(t, protojson.Unmarshal(text, order))
	message, err := proto.MarshalOptions{Deterministic: true}.Marshal(order)
	testutil.Must(t, err)
	for _, c := range []struct {
		name    string
		options canon.Options
	}{
		{"whole", canon.Options{}},
		{"key", canon.Options{Keys: []string{"/created"}}},
		{"include", include("/amount", "/currency", "/customer/id")},
		{"nested-exclude", canon.Options{Exclude: []string{"/items/*/description"}}},
	} {
		jsonMap := compile(t, c.options)
		c.options.Message = orderType
		cases = append(cases, protobufCase{c.name, jsonMap, compile(t, c.options), post(jsonType, string(text)), newGRPCRequest(string(message))})
	}
	return cases
}

// BenchmarkProtobuf compares the first attempt of a gRPC message with that of its JSON form.
func BenchmarkProtobuf(b *testing.B) {
	digest := make([]byte, 0, 512)
	for _, itemCount := range []int{0, 14, 3000} {
		for _, c := range listProtobufCases(b, itemCount) {
			run := func(format string, m *canon.Map, r canon.Request) {
				b.Run(fmt.Sprintf("%d-items/%s/%s", itemCount, c.name, format), func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						firstAttempt(b, m, r, digest)
					}
				})
			}
			run("json", c.jsonMap, c.json)
			run("grpc", c.grpcMap, c.grpc)
		}
	}
}

// Command demo is the gRPC example's server and client. Every call that reaches the server makes a payment.
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"log"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

//go:embed payments.binpb
var descriptorSet []byte

func main() {
	listenAddr := flag.String("listen", "127.0.0.1:10001", "serve on this address")
	callAddr := flag.String("call", "", "send the request in the argument, written as JSON, to this address")
	deadline := flag.Duration("deadline", 30*time.Second, "the call's deadline")
	delay := flag.Duration("delay", 0, "ask the server to delay its response")
	flag.Parse()
	log.SetFlags(0)

	method, err := loadChargeMethod()
	switch {
	case err != nil:
	case *callAddr != "":
		ctx, cancel := context.WithTimeout(context.Background(), *deadline)
		err = call(metadata.AppendToOutgoingContext(ctx, "x-account-id", "alice", "x-demo-delay", delay.String()), method, *callAddr, flag.Arg(0))
		cancel()
	default:
		err = serve(method, *listenAddr)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func loadChargeMethod() (protoreflect.MethodDescriptor, error) {
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(descriptorSet, &set); err != nil {
		return nil, err
	}
	files, err := protodesc.NewFiles(&set)
	if err != nil {
		return nil, err
	}
	descriptor, err := files.FindDescriptorByName("demo.Payments.Charge")
	method, _ := descriptor.(protoreflect.MethodDescriptor)
	return method, err
}

func serve(method protoreflect.MethodDescriptor, addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	var paymentCount atomic.Int64
	charge := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		request, payment := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
		if err := decode(request); err != nil {
			return nil, err
		}
		id, amount := fmt.Sprint("pay_", paymentCount.Add(1)), request.Get(method.Input().Fields().ByName("amount"))
		log.Printf("service: charged %v as %s", amount, id)
		for _, text := range metadata.ValueFromIncomingContext(ctx, "x-demo-delay") {
			delay, _ := time.ParseDuration(text) // A malformed delay is none.
			time.Sleep(delay)
		}
		payment.Set(method.Output().Fields().ByName("id"), protoreflect.ValueOfString(id))
		payment.Set(method.Output().Fields().ByName("amount"), amount)
		return payment, nil
	}
	server := grpc.NewServer()
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "demo.Payments", Methods: []grpc.MethodDesc{{MethodName: "Charge", Handler: charge}}}, nil)
	return server.Serve(listener)
}

// call prints the status, the header that marks a replay, and the response or the error's details.
func call(ctx context.Context, method protoreflect.MethodDescriptor, addr, requestJSON string) error {
	request, payment := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	if err := protojson.Unmarshal([]byte(requestJSON), request); err != nil {
		return fmt.Errorf("the argument is not a ChargeRequest in JSON: %w", err)
	}
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	var headers metadata.MD
	result := status.Convert(conn.Invoke(ctx, "/demo.Payments/Charge", request, payment, grpc.Header(&headers)))
	fmt.Printf("status: %d %s\n", result.Code(), result.Code())
	for _, value := range headers.Get("idempotent-replayed") {
		fmt.Println("idempotent-replayed:", value)
	}
	if result.Err() == nil {
		fmt.Println(protojson.MarshalOptions{}.Format(payment))
		return nil
	}
	fmt.Println(result.Message())
	for _, detail := range result.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetMetadata()["changed"] != "" {
			fmt.Println("changed:", info.GetMetadata()["changed"])
		}
	}
	return nil
}

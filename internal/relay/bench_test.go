package relay

import (
	"fmt"
	"testing"

	"github.com/idemgate/idemgate/filter"
)

// discardingListener receives the error of each attempt.
type discardingListener chan error

func (l discardingListener) OnResponse(part *filter.RelayPart) bool {
	if part.End {
		l <- nil
	}
	return true
}

func (l discardingListener) OnFailure(_ filter.RelayFailure, err error) { l <- err }

// BenchmarkSend measures a relayed round trip on loopback. The result includes the upstream's time and allocations.
func BenchmarkSend(b *testing.B) {
	for _, size := range []int{1800, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			response := fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", size/4, make([]byte, size/4))
			client, _ := startRawUpstream(b, func(conn upstreamConn) {
				for conn.readRequest() {
					_, _ = conn.Write(response)
				}
			})
			request := newPayment()
			request.Body = make([]byte, size)
			request.Headers = newHeaders("user-agent", "bench/1.0", "accept", "*/*", "content-type", "application/json", "x-account-id", "acct_1",
				"idempotency-key", "5f0c9f0e-7a55-4f0b-9d0a-3f6f1f1f7c11", "x-request-id", "0b7e3c52-1d0e-4f7c-8a52-6f3f0f7e9d21", "x-forwarded-proto", "http")
			b.ReportAllocs()
			b.SetParallelism(16)
			b.RunParallel(func(pb *testing.PB) {
				errs := make(discardingListener, 1)
				for pb.Next() {
					client.Send(request, errs)
					if err := <-errs; err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}

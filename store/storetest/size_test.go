package storetest_test

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store/storetest"
)

// BenchmarkBytesPerRecord measures the figures in docs/runbook.md. Run it with -benchtime 50000x.
func BenchmarkBytesPerRecord(b *testing.B) {
	for _, kind := range []string{"valkey", "redis", "postgres", "memory"} {
		for _, size := range []int{0, 500, 2000, 10000} {
			b.Run(fmt.Sprintf("%s/body=%d", kind, size), func(b *testing.B) {
				s, used := startMeasuredStore(b, kind)
				c := storetest.OpenReady(b, s)
				before := used()
				storetest.InsertRecords(b, c, b.N, size)
				b.ReportMetric((used()-before)/float64(b.N), "B/record")
			})
		}
	}
}

func startMeasuredStore(b *testing.B, kind string) (s settings.Store, used func() float64) {
	number := func(text string) float64 {
		n, err := strconv.ParseFloat(strings.Fields(text)[0], 64)
		if err != nil {
			b.Fatal(err)
		}
		return n
	}
	switch kind {
	case "memory":
		return settings.Store{URL: "memory://?size=8Gi", Timeout: time.Minute}, func() float64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return float64(stats.HeapAlloc)
		}
	case "postgres":
		server := testserver.StartPostgres(b, testserver.Volatile())
		return server.Settings(), func() float64 {
			return number(server.Nodes[0].Do("SELECT pg_total_relation_size('idemgate_records')"))
		}
	}
	start := testserver.StartValkey
	if kind == "redis" {
		start = testserver.StartRedis
	}
	server := start(b, testserver.Volatile())
	return server.Settings(), func() float64 {
		_, rest, _ := strings.Cut(server.Nodes[0].Do("INFO", "memory"), "used_memory:")
		return number(rest)
	}
}

package chaos

import (
	"fmt"
	"sync"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
)

const (
	// memoryBudget is each gateway's setting "memory". Responses may use responsePoolSize of it.
	memoryBudget     = 8 << 20
	responsePoolSize = memoryBudget * 3 / 8
	// stalledResponseCount responses need about three times responsePoolSize.
	stalledResponseCount = 24
)

// fillBudget sends new keys to one gateway, and stalls their large responses until those have filled its budget.
// It then runs whileFull, lets the responses complete, and reads them.
func (n *faultInjector) fillBudget(c *clients, upstream *paymentUpstream, whileFull func()) {
	gateway, start := n.random.IntN(len(n.gateways)), n.history.now()
	var requests sync.WaitGroup
	defer requests.Wait()
	upstream.stall.Lock()
	defer upstream.stall.Unlock()
	resumed := make(chan struct{})
	defer close(resumed)
	for range stalledResponseCount {
		requests.Go(func() {
			// Only a first attempt stalls, and another client may have sent the key already.
			for {
				k, amount := generateKey(c.keys.Add(1) - 1)
				c.record(c.sendWithOptions(k, amount, gateway, time.Minute, sendOptions{resumed: resumed}))
				select {
				case <-resumed:
					return
				case <-time.After(50 * time.Millisecond):
				}
			}
		})
	}
	testutil.WaitUntil(n.t, "stalled responses to fill the budget", func() bool {
		return n.gateways[gateway].Metrics(n.t).Gauge(n.t, "idemgate_memory_bytes") >= responsePoolSize
	})
	whileFull()
	appendEvent(n.history, &n.history.faults, fault{"budget full", fmt.Sprint("gateway ", gateway), start, n.history.now()})
}

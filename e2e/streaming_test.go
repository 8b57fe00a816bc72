package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

var streamingCases = []testCase{
	{name: "an event stream is delivered as it arrives, and replayed after a disconnect", appliesTo: isRelayed, run: func(sc *scenario) {
		hold, events := harness.NewHold(sc), ""
		for i := range 30 {
			events += fmt.Sprintf("data: %d\n\n", i)
		}
		const firstEvent = "data: 0\n\n"
		sc.setHandlers(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, firstEvent)
			w.(http.Flusher).Flush()
			hold.Block()
			_, _ = io.WriteString(w, events[len(firstEvent):])
		})
		if sc.host == harness.Module {
			sc.readFirstLineAndDisconnect("data: 0\n")
		} else {
			// e2e/extproc covers the Envoy versions that can stream a processor's response.
			call := sc.startRequest(sc.a)
			hold.Arrived(sc)
			call.Disconnect()
		}
		sc.expectRejection(sc.sendRequest(sc.b), "RequestInProgress")
		hold.Release()
		sc.expectReplay(sc.retryWhileInProgress(sc.b), &harness.Response{Status: http.StatusOK, Body: events})
		sc.expectExecutionCount(1)
	}},
	{name: "a client that does not read does not delay the save", appliesTo: isRelayed, route: "maxResponseBytes: 12Mi", run: func(sc *scenario) {
		// This is more than the sockets and an HTTP/2 client buffer.
		text := generateBytes(10 << 20)
		sc.setHandlers(respondWith(created, nil, text))
		unread, err := sc.client.Open(sc.newTimeoutContext(), sc.a.Addr, sc.buildRequest())
		testutil.Must(sc, err)
		defer unread.Body.Close()
		sc.expectReplay(sc.retryWhileInProgress(sc.b), &harness.Response{Status: created, Body: text})
		if body, err := io.ReadAll(unread.Body); string(body) != text {
			sc.Errorf("the first client received %d bytes: %v", len(body), err)
		}
	}, exclusive: true},
}

func (sc *scenario) readFirstLineAndDisconnect(expected string) {
	sc.Helper()
	ctx, disconnect := context.WithCancel(sc.newTimeoutContext())
	defer disconnect()
	response, err := sc.client.Open(ctx, sc.a.Addr, sc.buildRequest())
	testutil.Must(sc, err)
	defer response.Body.Close()
	if line, err := bufio.NewReader(response.Body).ReadString('\n'); line != expected {
		sc.Fatalf("the first line is %q (%v); expected %q", line, err, expected)
	}
}

package differential

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// rawConnection is an HTTP/1.1 client that sends exactly what the test writes.
type rawConnection struct {
	net.Conn
	reader *bufio.Reader
}

// sendHead opens a connection and sends a request's headers. An empty key is left out.
func sendHead(t *testing.T, gateway *harness.Gateway, method, key, moreHeaders string) rawConnection {
	t.Helper()
	conn, err := net.Dial("tcp", gateway.Addr)
	testutil.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	testutil.Must(t, conn.SetDeadline(time.Now().Add(testutil.WaitTimeout)))
	if key != "" {
		moreHeaders += "Idempotency-Key: " + key + "\r\n"
	}
	_, err = fmt.Fprintf(conn, "%s /v1/payments HTTP/1.1\r\nHost: api\r\nX-Account-Id: acct_1\r\n%s\r\n", method, moreHeaders)
	testutil.Must(t, err)
	return rawConnection{conn, bufio.NewReader(conn)}
}

// expectResponse skips 100 Continue, and checks the status and a part of the body.
func (c rawConnection) expectResponse(t *testing.T, status int, text string) {
	t.Helper()
	response, err := http.ReadResponse(c.reader, nil)
	testutil.Must(t, err)
	defer response.Body.Close()
	if response.StatusCode == http.StatusContinue {
		c.expectResponse(t, status, text)
		return
	}
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(body), text) {
		t.Errorf("got %d %q (%v); expected %d with %q", response.StatusCode, body, err, status, text)
	}
}

func TestProxied100Continue(t *testing.T) {
	runOnDeployments(t, func(t *testing.T, service *harness.Service, config harness.Config) {
		config.Manager = "proxy_100_continue: true"
		gateway, key := harness.Start(t, config), rand.Text()
		const expect = "Expect: 100-continue\r\nContent-Length: 2\r\n"
		sendHead(t, gateway, "POST", key, expect).expectResponse(t, http.StatusExpectationFailed, "ExpectationFailed")

		// This client does not wait, and shows that the 417 left the key unused.
		conn := sendHead(t, gateway, "POST", key, expect)
		_, err := io.WriteString(conn, "{}")
		testutil.Must(t, err)
		conn.expectResponse(t, http.StatusCreated, "pay_")
		if runs := service.Runs(key); runs != 1 {
			t.Errorf("the service ran %d times", runs)
		}
	})
}

func TestUpgrade(t *testing.T) {
	runOnDeployments(t, func(t *testing.T, service *harness.Service, config harness.Config) {
		config.Manager, config.Policy = "upgrade_configs: [{upgrade_type: websocket}]", strings.Replace(config.Policy, "POST ", "", 1)
		service.Otherwise(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Connection", "Upgrade")
			w.Header().Set("Upgrade", r.Header.Get("Upgrade"))
			w.WriteHeader(http.StatusSwitchingProtocols)
		})
		gateway, key := harness.Start(t, config), rand.Text()
		const upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
		sendHead(t, gateway, "GET", "", upgrade).expectResponse(t, http.StatusSwitchingProtocols, "")
		sendHead(t, gateway, "GET", key, upgrade).expectResponse(t, http.StatusBadRequest, "UpgradeNotSupported")
		if runs := service.Runs(key); runs != 0 {
			t.Errorf("the service ran %d times", runs)
		}
	})
}

// The relay listener's connection manager sees the request a second time, and must leave the first one's headers alone.
func TestConnectionManagerHeaders(t *testing.T) {
	runOnDeployments(t, func(t *testing.T, service *harness.Service, config harness.Config) {
		config.Manager = "{use_remote_address: true, via: edge, forward_client_cert_details: ALWAYS_FORWARD_ONLY, server_name: gateway, always_set_request_id_in_response: true}"
		tg := target{gateway: harness.Start(t, config), services: []*harness.Service{service}}
		for _, protocol := range protocols {
			tg.client = harness.NewClient(t, protocol)
			tg.expectNoDifference(t, func() harness.Request {
				return harness.Request{Body: "{}", Header: http.Header{"X-Forwarded-For": {"192.0.2.1"}, "X-Forwarded-Client-Cert": {"Hash=1"}}}
			}, http.StatusCreated)
		}
	})
}

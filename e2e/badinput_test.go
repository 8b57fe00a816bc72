package e2e

import (
	"compress/gzip"
	"strings"
)

// badInput lists requests that must be rejected with the code error, and a substring of the expected detail.
type badInput struct {
	name, error, detail string
	options             []requestOption
}

var badInputs = []badInput{
	{"malformed JSON", "BodyInvalid", "byte", []requestOption{
		withBody(`{"amount":12`), withBody(`{"amount":NaN}`), withBody(`{"amount":1}{}`), withBody(`{'amount':1}`), withBody(" "),
	}},
	{"malformed JSON, with its offset", "BodyInvalid", "14", []requestOption{withBody(`{"amount":1200]`)}},
	{"deep JSON", "BodyInvalid", "64", []requestOption{
		withBody(strings.Repeat("[", 65) + strings.Repeat("]", 65)), withBody(strings.Repeat("[", 1<<20)),
	}},
	{"a repeated member", "BodyInvalid", "", []requestOption{withBody(`{"amount":1,"amount":2}`), withBody(`{"amount":1,"\u0061mount":2}`)}},
	{"invalid gzip", "BodyInvalid", "gzip", []requestOption{withHeader("Content-Encoding", "gzip")}},
	{"invalid multipart", "BodyInvalid", "", []requestOption{withTypedBody("multipart/form-data", "--a--"), withTypedBody("multipart/form-data; boundary=a", "--a\r\nno end")}},
	{"an unknown charset", "BodyInvalid", "charset", []requestOption{withTypedBody("application/json; charset=klingon", payment)}},
	{"a body one byte too large", "BodyTooLarge", "", []requestOption{withBody(buildPaddedBody(1<<20 + 1)), combineOptions(withBody(buildPaddedBody(1<<20+1)), omitContentLength)}},
	{"an infinite body", "BodyTooLarge", "", []requestOption{withStream(spaceReader{})}},
	{"a gzip bomb", "BodyTooLarge", "", []requestOption{withGzipBody(buildPaddedBody(16<<20), gzip.BestSpeed)}},
	{"an invalid key", "KeyInvalid", "", []requestOption{
		withHeader("Idempotency-Key", ""), withKey(`""`), withKey(`"open`), withKey(strings.Repeat("k", 256)), withKey("clé"), withKey("a\tb"),
		withHeader("Idempotency-Key", "one", "two"), withHeader("Idempotency-Key", "one, two"),
	}},
	{"a request without a scope", "ScopeMissing", "x-account-id", []requestOption{
		withAccount(""), withHeader("X-Account-Id", ""), withHeader("X-Account-Id", "alice", "bob"),
	}},
}

// run also verifies that the rejected requests claimed no key.
func (in badInput) run(sc *scenario) {
	for _, e := range in.options {
		if p := sc.expectRejection(sc.sendRequest(sc.a, e), in.error); !strings.Contains(strings.ToLower(p.Detail), in.detail) {
			sc.Errorf("detail %q does not contain %q", p.Detail, in.detail)
		}
	}
	sc.expectExecutionCount(0)
	sc.sendFirstAttempt(sc.b)
}

func buildBadInputCases() []testCase {
	cases := []testCase{
		{name: "invalid Unicode does not match U+FFFD", run: func(sc *scenario) {
			sc.sendFirstAttempt(sc.a, withBody(`["\ufffd"]`))
			sc.expectRejection(sc.sendRequest(sc.b, withBody(`["\ude00\ud83d"]`)), "BodyInvalid")
			sc.expectRejection(sc.sendRequest(sc.b, withBody("[\"\xff\"]")), "BodyInvalid")
			sc.expectExecutionCount(1)
		}},
		{name: "an oversized Content-Length is rejected before the body arrives", run: func(sc *scenario) {
			huge, _ := withPartialBody(sc, "", 1<<30)
			sc.expectRejection(sc.sendRequest(sc.a, huge), "BodyTooLarge")
			sc.expectExecutionCount(0)
			sc.sendFirstAttempt(sc.b)
		}},
		{name: "maxRequestBytes applies", route: "maxRequestBytes: 100", run: func(sc *scenario) {
			sc.expectRejection(sc.sendRequest(sc.a, withBody(buildPaddedBody(101))), "BodyTooLarge")
			sc.expectRejection(sc.sendRequest(sc.a, withBody(buildPaddedBody(101)), omitContentLength), "BodyTooLarge")
			sc.sendFirstAttempt(sc.a, withBody(buildPaddedBody(100)))
			sc.expectExecutionCount(1)
		}},
		{name: "an aborted upload claims no key", exclusive: true, run: func(sc *scenario) {
			partialBody, rest := withPartialBody(sc, `{"amount":7}`, 100)
			waitForOpenExchanges(sc.T, sc.a, 0)
			call := sc.startRequest(sc.a, partialBody)
			waitForOpenExchanges(sc.T, sc.a, 1)
			rest.Close()
			call.Disconnect()
			sc.sendFirstAttempt(sc.b)
			sc.expectExecutionCount(1)
		}},
	}
	for _, in := range badInputs {
		c := testCase{name: in.name + " is rejected", run: in.run}
		if in.error == "KeyInvalid" {
			c.draft = "2.1"
		}
		cases = append(cases, c)
	}
	return cases
}

// Package testutil has the assertions, waits and tool look-ups that all tests share.
package testutil

import (
	"errors"
	"testing"
	"time"
)

// WaitTimeout bounds a wait for something that must happen. It is far above any expected
// duration, so that a loaded machine fails no test.
const WaitTimeout = time.Minute

const minPollInterval, maxPollInterval = 2 * time.Millisecond, 50 * time.Millisecond

var errConditionFalse = errors.New("the condition is false")

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WaitUntil polls until condition returns true, and fails the test after WaitTimeout.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	WaitUntilSuccess(t, description, func() error {
		if !condition() {
			return errConditionFalse
		}
		return nil
	})
}

// WaitUntilSuccess polls until check returns nil, and fails the test with its last error after WaitTimeout.
func WaitUntilSuccess(t testing.TB, description string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(WaitTimeout)
	for interval := minPollInterval; ; interval = min(2*interval, maxPollInterval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting for %s: %v", WaitTimeout, description, err)
		}
		time.Sleep(interval)
	}
}

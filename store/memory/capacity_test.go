package memory_test

import (
	"testing"

	"github.com/idemgate/idemgate/store/storetest"
)

func TestCapacity(t *testing.T) {
	const responseSize = 63 << 10
	open := func(t *testing.T) *storetest.Client {
		t.Parallel()
		return storetest.Open(t, newSettings("memory://?size=8Mi"))
	}
	t.Run("share", func(t *testing.T) { storetest.TestCallerShare(t, responseSize, open(t)) })
	t.Run("slow attempts of one caller", func(t *testing.T) { storetest.TestSlowAttempts(t, open(t), responseSize, true) })
	t.Run("slow attempts of many callers", func(t *testing.T) { storetest.TestSlowAttempts(t, open(t), responseSize, false) })
	t.Run("reservations", func(t *testing.T) { storetest.TestRunningAttemptsReserveCapacity(t, open(t), responseSize) })
}

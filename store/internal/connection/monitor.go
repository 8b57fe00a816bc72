package connection

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/idemgate/idemgate/internal/guard"
)

const (
	healthyInterval   = time.Second
	unhealthyInterval = 100 * time.Millisecond
	// LogInterval is the minimum time between log entries for one recurring error.
	LogInterval = 30 * time.Second
)

var errNotChecked = errors.New("the store has not been reached yet")

// Monitor repeats a health check every healthyInterval, or every unhealthyInterval while it fails.
type Monitor struct {
	log     *slog.Logger
	err     atomic.Pointer[error]
	trigger chan struct{}
}

// NewMonitor returns a monitor that reports an error until its first check succeeds.
func NewMonitor(log *slog.Logger) *Monitor {
	m := &Monitor{log: log, trigger: make(chan struct{}, 1)}
	m.err.Store(&errNotChecked)
	return m
}

// Err returns the result of the latest check.
func (m *Monitor) Err() error { return *m.err.Load() }

// TriggerCheck makes the next check run within unhealthyInterval.
func (m *Monitor) TriggerCheck() {
	select {
	case m.trigger <- struct{}{}:
	default:
	}
}

// Run calls check until ctx is canceled, and logs failures and recoveries.
func (m *Monitor) Run(ctx context.Context, check func() error) {
	failureLog := rate.Sometimes{Interval: LogInterval}
	failureLogged := false
	for {
		err := m.runCheck(check)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			failureLog.Do(func() {
				m.log.Error("the store is not usable", "error", err)
				failureLogged = true
			})
		} else if failureLogged {
			m.log.Info("the store is usable again")
			failureLogged = false
		}
		m.err.Store(&err)
		if !Sleep(ctx, unhealthyInterval, nil) || (err == nil && !Sleep(ctx, healthyInterval-unhealthyInterval, m.trigger)) {
			return
		}
	}
}

func (m *Monitor) runCheck(check func() error) (err error) {
	defer guard.Recover(m.log, func() { err = errPanic })
	return check()
}

// CheckDeadline returns the deadline of a health check: timeout from now, clamped to between 1 and 5 seconds.
func CheckDeadline(timeout time.Duration) time.Time {
	return time.Now().Add(min(max(timeout, time.Second), 5*time.Second))
}

// Package clock passes time in, so that a simulation can stand in for it.
package clock

import "time"

// Clock tells the time and runs work later.
type Clock interface {
	Now() time.Time
	// AfterFunc runs work on another goroutine after delay. work must recover from its own panics.
	AfterFunc(delay time.Duration, work func()) Timer
}

// Timer is work that has yet to run.
type Timer interface {
	// Stop reports whether it kept the work from running.
	Stop() bool
}

// System is the real clock.
type System struct{}

// Now implements Clock.
func (System) Now() time.Time { return time.Now() }

// AfterFunc implements Clock.
func (System) AfterFunc(delay time.Duration, work func()) Timer { return time.AfterFunc(delay, work) }

package batch

import (
	"errors"
	"fmt"

	"github.com/idemgate/idemgate/store"
)

var (
	// ErrClosed is the error of operations that a closed backend did not send.
	ErrClosed = NotApplied(errors.New("the store is closed"))
	// ErrExpired is the error of operations that reached their deadline without changing the store.
	ErrExpired = NotApplied(errors.New("timed out waiting for the store"))

	errQueueFull = Full(errors.New("the store's operation queue is at capacity"))
	errNoResult  = errors.New("the store client panicked or returned no result")
)

// NotApplied wraps err with store.ErrNotApplied.
func NotApplied(err error) error { return fmt.Errorf("%w: %w", store.ErrNotApplied, err) }

// NoCapacity wraps err with store.ErrNoCapacity, and as Full does.
func NoCapacity(err error) error { return Full(fmt.Errorf("%w: %w", store.ErrNoCapacity, err)) }

// Full wraps err with store.ErrFull and store.ErrNotApplied.
func Full(err error) error { return NotApplied(fmt.Errorf("%w: %w", store.ErrFull, err)) }

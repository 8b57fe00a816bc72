package store

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/idemgate/idemgate/internal/budget"
)

const (
	sketchWidth = 1 << 11
	// maxRetentionSeconds keeps usageCell.byteSeconds from overflowing.
	maxRetentionSeconds = 30 * 24 * 3600
	// decaySteps is how often a cell decays within one retention. Smaller steps would be lost to rounding.
	decaySteps = 64
)

// usageSketch is a count-min sketch of the bytes that each caller has in the store. It has a fixed size and needs no lock.
type usageSketch [2][sketchWidth]usageCell

type usageCell struct {
	// written decays exponentially, with the mean retention byteSeconds/written as its time constant.
	// At a constant rate of writes, it therefore equals the size of the records that have not expired.
	written, byteSeconds atomic.Int64
	decayedAt            atomic.Int64
	// reserved is the expected size of running attempts' responses. meanSize is a moving average of recent ones.
	reserved, meanSize atomic.Int64
}

func (s *usageSketch) cells(caller budget.Caller) [2]*usageCell {
	return [2]*usageCell{&s[0][caller%sketchWidth], &s[1][caller>>32%sketchWidth]}
}

func (s *usageSketch) get(caller budget.Caller, now time.Duration) (written, reserved int64) {
	cells := s.cells(caller)
	return min(cells[0].decay(now), cells[1].decay(now)), min(cells[0].reserved.Load(), cells[1].reserved.Load())
}

func (s *usageSketch) addWritten(caller budget.Caller, size int64, retention, now time.Duration) {
	for _, cell := range s.cells(caller) {
		if cell.decay(now) == 0 {
			cell.decayedAt.Store(int64(now))
		}
		cell.byteSeconds.Add(size * min(max(int64(retention/time.Second), 1), maxRetentionSeconds))
		cell.written.Add(size)
	}
}

func (s *usageSketch) addReserved(caller budget.Caller, size int64) {
	for _, cell := range s.cells(caller) {
		cell.reserved.Add(size)
	}
}

// expectedSize predicts the size of the caller's next record. It is zero until the caller has stored a response.
func (s *usageSketch) expectedSize(caller budget.Caller) int64 {
	cells := s.cells(caller)
	return min(cells[0].meanSize.Load(), cells[1].meanSize.Load())
}

// recordSize updates expectedSize. Of two concurrent samples, one may be lost.
func (s *usageSketch) recordSize(caller budget.Caller, size int64) {
	for _, cell := range s.cells(caller) {
		if mean := cell.meanSize.Load(); mean == 0 {
			cell.meanSize.Store(size)
		} else {
			cell.meanSize.Store(mean + (size-mean)/8)
		}
	}
}

// decay applies the time that has passed until now, and returns written.
func (c *usageCell) decay(now time.Duration) int64 {
	decayedAt, written, byteSeconds := c.decayedAt.Load(), c.written.Load(), c.byteSeconds.Load()
	if written <= 0 || byteSeconds <= 0 {
		return max(written, 0)
	}
	retentions := (now - time.Duration(decayedAt)).Seconds() * float64(written) / float64(byteSeconds)
	if retentions < 1.0/decaySteps || !c.decayedAt.CompareAndSwap(decayedAt, int64(now)) {
		return written
	}
	expired := -math.Expm1(-retentions)
	c.byteSeconds.Add(-int64(float64(byteSeconds) * expired))
	return c.written.Add(-int64(float64(written) * expired))
}

package store

import (
	"testing"
	"time"
)

func TestUsageFollowsUnexpiredBytes(t *testing.T) {
	for _, retention := range []time.Duration{time.Minute, 24 * time.Hour} {
		var sketch usageSketch
		const writesPerRetention, size = 1000, 500
		now := 100 * time.Hour
		for range 10 * writesPerRetention {
			now += retention / writesPerRetention
			sketch.addWritten(1, size, retention, now)
		}
		if written, _ := sketch.get(1, now); written < writesPerRetention*size*95/100 || written > writesPerRetention*size*105/100 {
			t.Errorf("retention %v: usage is %d, expected about %d", retention, written, writesPerRetention*size)
		}
		if written, _ := sketch.get(2, now); written != 0 {
			t.Errorf("retention %v: another caller's usage is %d", retention, written)
		}
		if written, _ := sketch.get(1, now+10*retention); written > size {
			t.Errorf("retention %v: usage is %d after every record has expired", retention, written)
		}
	}
}

package relay

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/idemgate/idemgate/filter"
)

const (
	// A response is read in small parts at first. The filter reserves memory in proportion to what it has received.
	smallPartSize, largePartSize = 4 << 10, 64 << 10
	largePartThreshold           = 2 * largePartSize
)

var (
	errCanceled = errors.New("the attempt was canceled")

	smallParts = sync.Pool{New: func() any { return new([smallPartSize]byte) }}
	largeParts = sync.Pool{New: func() any { return new([largePartSize]byte) }}
)

// call is one attempt, under either protocol.
type call struct {
	request  *filter.RelayRequest
	listener filter.RelayListener
	// deadline is for the response's headers.
	deadline time.Time
	// failure is what an error would mean at this point. Only the attempt's goroutine uses it and part.
	failure filter.RelayFailure
	part    filter.RelayPart

	mu                sync.Mutex
	resumed, canceled bool
	// wake is created by the first pause.
	wake chan struct{}
	// body is set while the response's body is being read.
	body responseBody
}

// responseBody is the rest of a response whose headers have been read.
type responseBody interface {
	io.Reader
	// isReady reports whether the body's end or some of its data has arrived.
	isReady() bool
	// setTimeout limits the next Read. interrupt makes it fail at once, and may be called from any goroutine.
	setTimeout(time.Duration)
	interrupt()
	// finish follows the last Read, with its error. Afterwards nothing refers to the request.
	// It returns an error unless the response is complete, and then sets the part's trailers.
	finish(part *filter.RelayPart, readErr error) error
}

// Resume implements filter.RelayCall.
func (c *call) Resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resumed = true
	c.signal()
}

// Cancel implements filter.RelayCall.
func (c *call) Cancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.canceled = true
	if c.body != nil {
		c.body.interrupt()
	}
	c.signal()
}

func (c *call) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *call) waitForResume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.resumed && !c.canceled {
		if c.wake == nil {
			c.wake = make(chan struct{}, 1)
		}
		c.mu.Unlock()
		<-c.wake
		c.mu.Lock()
	}
	c.resumed = false
}

// setBody registers the body for Cancel, and starts the timeout of its next Read.
func (c *call) setBody(body responseBody) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.body = body; c.canceled {
		return errCanceled
	}
	// Even a body with buffered data can wait for more: the data may be part of a chunk.
	if body != nil {
		body.setTimeout(c.request.Timeout)
	}
	return nil
}

func (c *call) fail(err error) {
	if c.failure == filter.RelayReset && errors.Is(err, os.ErrDeadlineExceeded) {
		c.failure = filter.RelayTimeout
	}
	c.listener.OnFailure(c.failure, err)
}

// streamResponse delivers the response whose status and headers are in c.part. If it returns an
// error, the attempt has not ended for the listener.
func (c *call) streamResponse(body responseBody) error {
	small := smallParts.Get().(*[smallPartSize]byte)
	defer smallParts.Put(small)
	for received := 0; ; c.part = (filter.RelayPart{}) {
		var wantsMore bool
		var err error
		if received < largePartThreshold {
			wantsMore, err = c.deliverPart(body, small[:])
		} else {
			large := largeParts.Get().(*[largePartSize]byte)
			wantsMore, err = c.deliverPart(body, large[:])
			largeParts.Put(large)
		}
		if err != nil || c.part.End {
			return err
		}
		if received += len(c.part.Data); !wantsMore {
			c.waitForResume()
		}
	}
}

// deliverPart reads once into buffer, and passes the result on. The headers never wait for the body.
func (c *call) deliverPart(body responseBody, buffer []byte) (wantsMore bool, err error) {
	if c.part.Status == 0 || body.isReady() {
		if err = c.setBody(body); err == nil {
			var size int
			size, err = body.Read(buffer)
			c.part.Data = buffer[:size]
		}
	}
	if err != nil {
		_ = c.setBody(nil) // The connection may serve another call from here on.
		err = body.finish(&c.part, err)
		c.part.End = err == nil
	}
	c.failure = filter.RelayTruncated
	return c.listener.OnResponse(&c.part), err
}

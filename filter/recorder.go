package filter

import (
	"net/http"

	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

const (
	// smallResponseSize is the body size that an exchange's own reservation covers.
	smallResponseSize = 8 << 10
	// maxHeldResponse is the largest declared body that is held whole, with its headers, so that Envoy sends it in one write.
	maxHeldResponse = 16 << 10
	// relayWindow is how much is buffered of a relayed response that is not stored.
	relayWindow = 128 << 10
)

// recorder copies the response of a forwarded or relayed attempt, within the memory budget.
type recorder struct {
	// response has a zero status until start. Once result is not ResultStored, its body is only a window of the whole.
	response httpmsg.Response
	// length is the body's declared size or httpmsg.UnknownLength. size counts the bytes received.
	length, size int
	maxSize      int
	// result is NoAttempt while the response is being recorded.
	result AttemptResult

	memory budget.Reservation
	// hostBufferLimit is how much of a relayed response the host may hold in addition.
	hostBufferLimit int
}

func (r *recorder) isStarted() bool { return r.response.Status != 0 }

func (r *recorder) isRecording() bool { return r.isStarted() && r.result == NoAttempt }

// isBodyComplete reports whether a client that has received the body so far could tell that it is complete.
func (r *recorder) isBodyComplete() bool { return r.size == r.length }

func (r *recorder) isSmall() bool { return 0 <= r.length && r.length <= maxHeldResponse }

func (r *recorder) start(head *ResponseHead, hasNoBody bool, maxSize, hostBufferLimit int) {
	r.response.Status, r.response.Headers = head.Status, head.Headers
	r.length, r.maxSize, r.hostBufferLimit = head.Headers.ContentLength(), maxSize, hostBufferLimit
	if hasNoBody || head.Status == http.StatusNoContent || head.Status == http.StatusNotModified {
		r.length = 0
	}
	if r.length > maxSize {
		r.result = ResultNotStored
	}
}

func (r *recorder) stopRecording(result AttemptResult) { r.result = result }

// append adds a chunk. It always accepts one, and leaves it to reserve to stop the next.
func (r *recorder) append(chunk []byte) {
	if r.size += len(chunk); r.isRecording() && r.size > r.maxSize {
		r.stopRecording(ResultNotStored)
	}
	body := r.response.Body
	if needed := len(body) + len(chunk); needed > cap(body) {
		capacity := max(needed, min(2*cap(body), r.maxCapacity()))
		if r.length > 0 {
			capacity = max(needed, r.maxCapacity())
		}
		if r.memory.Grow(r.cost(capacity, r.size)-r.memory.Size()) != nil {
			// Go's own growth policy amortises the few chunks that can arrive before the pause.
			r.response.Body = append(body, chunk...)
			return
		}
		body = append(make([]byte, 0, capacity), body...)
	}
	r.response.Body = append(body, chunk...)
}

// end marks the end of the response.
func (r *recorder) end(trailers httpmsg.Headers) {
	r.response.Trailers = trailers
	switch {
	case !r.isRecording():
	case r.length >= 0 && !r.isBodyComplete():
		r.stopRecording(ResultNotStored)
	default:
		r.stopRecording(ResultStored)
	}
}

// interruptedResult is the result of an attempt whose response will get no end.
func (r *recorder) interruptedResult() AttemptResult {
	switch {
	case !r.isStarted():
		return ResultUnknown
	case !r.isRecording():
		return r.result
	case r.isBodyComplete():
		return ResultStored
	}
	return ResultNotStored
}

// maxCapacity is the most that the body's buffer should need.
func (r *recorder) maxCapacity() int {
	capacity := relayWindow
	if r.isRecording() {
		capacity = r.maxSize
	}
	if r.length >= 0 {
		return min(capacity, r.length)
	}
	return capacity
}

// cost is the memory that a response of the given size uses in a buffer of the given capacity:
// the buffer, and beside it either the encrypted record or the host's copy.
func (r *recorder) cost(capacity, size int) int {
	if max(capacity, size) <= smallResponseSize {
		return 0
	}
	return capacity + max(capacity, min(size, r.hostBufferLimit))
}

// reserve reports whether the budget covers the response: all of it if its length is declared, and otherwise what has arrived.
func (r *recorder) reserve() bool {
	capacity, size := cap(r.response.Body), r.size
	if r.length >= 0 {
		capacity, size = max(capacity, r.maxCapacity()), r.length
	}
	return r.memory.Grow(r.cost(capacity, size)-r.memory.Size()) == nil
}

// maxShortfall is how much more memory the response can need. Waiting for all of it at once lets
// a response finish, and so release its memory, without waiting again.
func (r *recorder) maxShortfall() int {
	size := r.length
	switch {
	case size >= 0:
	case r.isRecording():
		size = r.maxSize
	default:
		size = max(r.size, r.hostBufferLimit)
	}
	return max(r.cost(max(cap(r.response.Body), r.maxCapacity()), size)-r.memory.Size(), 0)
}

func (r *recorder) release() {
	r.response.Body = nil
	r.memory.Release()
}

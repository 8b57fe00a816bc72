package filter

// ReserveHostBuffer counts size bytes against the caller's budget, for a host that buffers a held
// request's body before it passes any to RequestBody. The request is rejected if they do not fit.
func (x *Exchange) ReserveHostBuffer(size int) (step Step) {
	x.mu.Lock()
	defer x.endEvent(&step)
	if x.request.complete {
		return x.currentStep()
	}
	if err := x.memory.Grow(size); err != nil {
		x.rejectIncomplete(newMemoryProblem(err))
	} else {
		x.request.hostBufferSize = size
	}
	return x.currentStep()
}

// ReleaseHostBuffer ends the reservation of ReserveHostBuffer, before the host passes the body.
func (x *Exchange) ReleaseHostBuffer() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.memory.Shrink(x.request.hostBufferSize)
	x.request.hostBufferSize = 0
}

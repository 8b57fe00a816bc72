package extproc

import (
	"errors"
	"io"
	"time"

	modev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/guard"
)

const (
	// extensionDelay is the wait before a message timeout override is sent. Most decisions are
	// faster and need no override. Envoy's default timeout is ten times as long.
	extensionDelay = 20 * time.Millisecond
	// holdMargin is added to the exchange's own bound on a hold.
	holdMargin = 10 * time.Second
	// minEnvoyBufferLimit is a body size below any usual buffer limit of Envoy's.
	minEnvoyBufferLimit = 16 << 10
)

var (
	errPanic      = status.Error(codes.Internal, "idemgate failed")
	errOutOfOrder = status.Error(codes.InvalidArgument, "the message is empty or out of order")
	errMalformed  = status.Error(codes.InvalidArgument, "a pseudo-header is missing or not valid")
	errUndecided  = status.Error(codes.Aborted, "the stream ended before the request was decided")
)

// direction is the progress of the request or the response.
type direction struct {
	// started and ended are set by Envoy's first and last message.
	started, ended bool
	// complete is set once the exchange has received the end, which can be before Envoy's last message.
	complete bool
	// length is the Content-Length or -1, and size the body so far.
	length, size int
}

func (d *direction) isOpen() bool { return d.started && !d.ended }

// stream is one HTTP exchange, handled on one goroutine.
type stream struct {
	*Processor
	rpc      extprocv3.ExternalProcessor_ProcessServer
	exchange *filter.Exchange
	wakeups  chan struct{}
	// receivedAt is when the current message arrived. extended is set once its timeout has been extended.
	receivedAt time.Time
	extended   bool
	// labels are sent with the next reply.
	labels *filter.Labels

	request, response direction
	// requestMode is repeated in a later override, which would otherwise reset it.
	requestMode modev3.ProcessingMode_BodySendMode

	// protocol selects the format of the processor's own errors.
	protocol filter.Protocol
	// held means that Envoy does not forward the request until the exchange has decided.
	held bool
	// expectsWake means that the exchange may reject the request before Envoy's next message.
	expectsWake bool
	// trailersAnnounced means that the request has a Trailer header.
	trailersAnnounced bool
	// marked means that the request carries the undecided header.
	marked bool
	// forwarded means that Envoy was told to forward the request, claimed that it must do so only once.
	forwarded, claimed bool
	// watched means that the exchange needs further events.
	watched bool
	// finished ends the stream with OK.
	finished bool
}

// Wake implements filter.Host.
func (s *stream) Wake() {
	select {
	case s.wakeups <- struct{}{}:
	default:
	}
}

func (s *stream) run() error {
	for !s.finished {
		receive := (*stream).receive
		if s.expectsWake {
			receive, s.expectsWake = (*stream).receiveOrWake, false
		}
		if err := receive(s); err != nil {
			return err
		}
		s.finished = s.finished || s.response.ended && !s.request.isOpen()
	}
	return nil
}

// receive handles Envoy's next message.
func (s *stream) receive() error {
	message, err := s.rpc.Recv()
	if err != nil {
		return s.handleRecvError(err)
	}
	return s.handle(message)
}

// handleRecvError handles the end of Envoy's side, which is how most streams end.
func (s *stream) handleRecvError(err error) error {
	s.finished = true
	switch {
	case !errors.Is(err, io.EOF):
		return err
	case s.forwarded || s.response.started:
		return nil
	}
	return errUndecided
}

func (s *stream) handle(message *extprocv3.ProcessingRequest) error {
	s.receivedAt, s.extended = time.Now(), false
	if !s.request.started && !s.response.started {
		if usable, err := s.checkProtocol(message); !usable {
			return err
		}
	}
	switch m := message.Request.(type) {
	case *extprocv3.ProcessingRequest_RequestHeaders:
		if !s.request.started && !s.response.started {
			return s.handleRequestHeaders(m.RequestHeaders, message)
		}
	case *extprocv3.ProcessingRequest_RequestBody:
		if s.request.isOpen() {
			return s.handleRequestBody(m.RequestBody.GetBody(), m.RequestBody.GetEndOfStream())
		}
	case *extprocv3.ProcessingRequest_RequestTrailers:
		if s.request.isOpen() {
			return s.handleRequestTrailers(m.RequestTrailers)
		}
	case *extprocv3.ProcessingRequest_ResponseHeaders:
		if !s.response.started {
			return s.handleResponseHeaders(m.ResponseHeaders, message)
		}
	case *extprocv3.ProcessingRequest_ResponseBody:
		if s.response.isOpen() {
			return s.handleResponseBody(m.ResponseBody.GetBody(), m.ResponseBody.GetEndOfStream())
		}
	case *extprocv3.ProcessingRequest_ResponseTrailers:
		if s.response.isOpen() {
			return s.handleResponseTrailers(m.ResponseTrailers)
		}
	}
	return errOutOfOrder
}

// waitForDecision waits for the decision on a request with a body, and sends a local response if there is one.
// A step that is neither Reply nor Continue fails the stream, so that Envoy does not forward the request.
func (s *stream) waitForDecision(step filter.Step) (decision filter.Step, shouldForward bool, err error) {
	decision, err = s.waitForStep(step)
	switch {
	case err != nil:
		return decision, false, err
	case decision.Action == filter.Reply:
		return decision, false, s.sendLocalResponse(decision.Response)
	case decision.Action != filter.Continue:
		return decision, false, errUndecided
	}
	return decision, true, nil
}

// waitForStep waits until the step is no longer Pending. Envoy needs no other reply meanwhile.
func (s *stream) waitForStep(step filter.Step) (filter.Step, error) {
	s.saveLabels(step)
	if step.Action == filter.Pending {
		var err error
		if step, err = s.waitForWake(step.Hold); err != nil {
			return step, err
		}
	}
	s.watched = step.Action != filter.Continue || step.Watch
	return step, nil
}

func (s *stream) waitForWake(hold time.Duration) (filter.Step, error) {
	startTime := time.Now()
	for {
		if err := s.sleepUntilWake(hold); err != nil {
			s.checker.observeHold(time.Since(startTime), false)
			return filter.Step{}, err
		}
		step := s.exchange.Resume()
		s.saveLabels(step)
		if step.Action != filter.Pending && step.Action != filter.Idle {
			s.checker.observeHold(time.Since(startTime), true)
			return step, nil
		}
	}
}

// sleepUntilWake blocks until the exchange calls Wake. Once for each message, it asks Envoy to wait up to hold for the reply.
func (s *stream) sleepUntilWake(hold time.Duration) error {
	var extensionDue <-chan time.Time
	if !s.extended {
		timer := time.NewTimer(extensionDelay - time.Since(s.receivedAt))
		defer timer.Stop()
		extensionDue = timer.C
	}
	for {
		select {
		case <-s.wakeups:
			return nil
		case <-extensionDue:
			s.extended = true
			if err := s.rpc.Send(timeoutExtension(hold + holdMargin)); err != nil {
				return err
			}
		case <-s.rpc.Context().Done():
			return status.FromContextError(s.rpc.Context().Err()).Err()
		}
	}
}

func (s *stream) saveLabels(step filter.Step) {
	if step.Labels != nil {
		s.labels = step.Labels
	}
}

// send sends reply with the labels that have changed since the previous one.
func (s *stream) send(reply *extprocv3.ProcessingResponse) error {
	if s.labels != nil {
		setMetadata(reply, s.labels)
		s.labels = nil
	}
	return s.rpc.Send(reply)
}

// receiveOrWake handles Envoy's next message, unless the exchange rejects the request first.
func (s *stream) receiveOrWake() error {
	var message *extprocv3.ProcessingRequest
	received := make(chan error, 1)
	// The end of the stream ends this goroutine.
	guard.Go(s.log, func() {
		err := errPanic
		defer func() { received <- err }()
		message, err = s.rpc.Recv()
	})
	for {
		select {
		case err := <-received:
			if err != nil {
				return s.handleRecvError(err)
			}
			return s.handle(message)
		case <-s.wakeups:
			if step := s.exchange.Resume(); step.Action == filter.Reply {
				s.saveLabels(step)
				return s.sendLocalResponse(step.Response)
			}
		}
	}
}

func (s *stream) close() {
	if s.isDuplex() {
		s.checker.observeDuplexEnd(!s.held || s.request.size > 0)
	}
	if exchange := s.exchange; exchange != nil {
		s.exchange, s.watched = nil, false
		exchange.Close()
	}
}

package reconcile

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
)

// policyState caches the results for one generation of a policy.
type policyState struct {
	resource *api.IdempotencyPolicy
	parse    func() (*platform.Policy, error)
	render   func() (*platform.Output, error)
	// writeErr is the result of the last attempt to write the policy's objects.
	writeErr atomic.Pointer[error]
	// pollCount is the number of consecutive polls that found a proxy out of date.
	pollCount atomic.Int32
}

func (r *reconciler) getState(resource *api.IdempotencyPolicy) *policyState {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := client.ObjectKeyFromObject(resource)
	if state := r.states[key]; state != nil && state.resource.UID == resource.UID && state.resource.Generation == resource.Generation {
		return state
	}
	state := &policyState{resource: resource.DeepCopyObject().(*api.IdempotencyPolicy)}
	state.parse = sync.OnceValues(func() (*platform.Policy, error) { return r.platform.ParsePolicy(state.resource) })
	state.render = sync.OnceValues(func() (*platform.Output, error) {
		source, err := state.parse()
		if err != nil {
			return nil, err
		}
		return r.platform.Render(source)
	})
	r.states[key] = state
	return state
}

func (r *reconciler) deleteState(key client.ObjectKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.states, key)
}

// evaluation is a policy with the result of the checks that the webhook also makes. They are repeated here because
// concurrent requests can conflict, and because the platform's values and the namespace can change.
type evaluation struct {
	*policyState
	namespace corev1.Namespace
	// source is nil if the spec is invalid. output is nil unless the policy is accepted.
	source   *platform.Policy
	output   *platform.Output
	accepted condition
}

func (r *reconciler) evaluate(ctx context.Context, resource *api.IdempotencyPolicy) (*evaluation, error) {
	e := &evaluation{policyState: r.getState(resource)}
	if err := r.client.Get(ctx, client.ObjectKey{Name: resource.Namespace}, &e.namespace); err != nil {
		return nil, err
	}
	e.source, _ = e.parse()
	output, err := e.render()
	if err == nil {
		err = r.platform.Authorize(e.source, &e.namespace)
	}
	if err != nil {
		e.accepted = condition{"Invalid", err.Error()}
		return e, nil
	}
	err = platform.CheckPolicyConflicts(ctx, r.client, e.source, func(other *api.IdempotencyPolicy) bool { return other.Precedes(resource) })
	if conflict, ok := errors.AsType[*platform.ConflictError](err); ok {
		e.accepted = condition{"Conflicted", conflict.Error()}
		return e, nil
	}
	e.output, e.accepted = output, condition{reason: api.Accepted}
	return e, err
}

// Package admission implements the validating and mutating webhooks.
package admission

import (
	"context"
	"encoding/json"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
)

// Webhooks holds the dependencies of the handlers.
type Webhooks struct {
	Platform *platform.Platform
	// Reader reads from the API server, so that an object applies as soon as it is created.
	Reader client.Reader
}

// Register serves the paths that the platform chart's webhook configurations name.
func (w *Webhooks) Register(server webhook.Server) {
	for path, handler := range map[string]admission.HandlerFunc{
		"/policies":     buildValidator(w.validatePolicy),
		"/requirements": buildValidator(validateRequirement),
		"/extensions":   buildValidator(w.validateExtension),
		"/istio-pods":   buildValidator(w.validateIstioPod),
		"/inject":       w.handleInjection,
	} {
		server.Register(path, &admission.Webhook{Handler: handler})
	}
}

// buildValidator adapts validate, whose argument previous is nil on creation, and current on deletion.
func buildValidator[T any](validate func(ctx context.Context, previous, current *T) (warnings []string, err error)) admission.HandlerFunc {
	return func(ctx context.Context, request admission.Request) admission.Response {
		var objects [2]*T
		for i, data := range [][]byte{request.OldObject.Raw, request.Object.Raw} {
			if len(data) == 0 {
				continue
			}
			if err := json.Unmarshal(data, &objects[i]); err != nil {
				return admission.Denied(err.Error())
			}
		}
		warnings, err := validate(ctx, objects[0], objects[1])
		if err != nil {
			return admission.Denied(err.Error()).WithWarnings(warnings...)
		}
		return admission.Allowed("").WithWarnings(warnings...)
	}
}

func validateRequirement(_ context.Context, _, current *api.IdempotencyRequirement) ([]string, error) {
	_, err := platform.ParseRequirement(current)
	return nil, err
}

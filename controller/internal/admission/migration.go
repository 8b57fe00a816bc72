package admission

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
	"github.com/idemgate/idemgate/policy"
)

// checkMigration compares a new policy with the objects that its Helm release rendered without the controller.
// Helm creates a release's new objects before it deletes the old ones.
func (w *Webhooks) checkMigration(ctx context.Context, found *findings, source *platform.Policy) error {
	resource := source.Resource
	prefix := resource.Annotations[api.ReplacesAnnotation]
	if prefix == "" {
		return nil
	}
	var policyFiles, configFiles corev1.ConfigMap
	for name, configMap := range map[string]*corev1.ConfigMap{prefix: &policyFiles, prefix + "-config": &configFiles} {
		if err := w.Reader.Get(ctx, client.ObjectKey{Namespace: resource.Namespace, Name: name}, configMap); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	var live struct {
		Namespace string
		Store     struct{ URL, SecretsFile string }
	}
	if err := json.Unmarshal([]byte(configFiles.Data["settings.json"]), &live); err != nil {
		return fmt.Errorf("settings.json in ConfigMap %s: %w", configFiles.Name, err)
	}
	liveSet, err := policy.Parse("policy.json", []byte(policyFiles.Data["policy.json"]))
	if err != nil {
		return fmt.Errorf("policy.json in ConfigMap %s: %w", policyFiles.Name, err)
	}
	checkIdentity(found, live.Namespace, liveSet, source)

	store := w.Platform.Defaults.Store
	secret, previousSecret := store.Secret.Name+"/"+store.Secret.SealKey, resource.Annotations[api.PreviousSecretAnnotation]
	switch {
	case live.Store.URL == "memory://":
	case live.Store.URL != store.URL:
		found.addIdentityChange(source, fmt.Sprintf("the release uses the store %q and the platform %q, so the move forgets every live key", live.Store.URL, store.URL))
	case live.Store.SecretsFile != "" && previousSecret == "":
		found.addIdentityChange(source, "keep the value store.secret during the move, so that it can be compared with the platform's")
	case live.Store.SecretsFile != "" && previousSecret != secret:
		found.addIdentityChange(source, fmt.Sprintf("the release's secret is %s and the platform's %s, so live records would not open; copy it to the platform's name in this namespace, and upgrade to that store.secret first", previousSecret, secret))
	}

	if w.Platform.HasIstio() {
		err = w.checkRetained(ctx, found, api.EnvoyFilterKind, resource.Namespace, prefix+"-module", prefix+"-extproc")
	}
	if err == nil && w.Platform.Gateway != nil {
		err = w.checkRetained(ctx, found, api.ExtensionPolicyKind, resource.Namespace, prefix)
	}
	return err
}

// checkRetained reports the objects that Helm would delete while proxies still take the filter from them.
func (w *Webhooks) checkRetained(ctx context.Context, found *findings, kind schema.GroupVersionKind, namespace string, names ...string) error {
	for _, name := range names {
		object := api.NewObject(kind)
		err := w.Reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
		if err == nil && object.GetAnnotations()["helm.sh/resource-policy"] != "keep" {
			found.add(false, fmt.Sprintf("Helm would delete %[1]s %[2]s before its replacement is in effect; run `kubectl -n %[3]s annotate %[1]s %[2]s helm.sh/resource-policy=keep`, and delete it after the move", kind.Kind, name, namespace))
		} else if client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
			return err
		}
	}
	return nil
}

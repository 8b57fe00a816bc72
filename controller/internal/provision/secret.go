// Package provision creates the store's Secret and the webhooks' certificate, unless the platform team provides them.
package provision

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
)

// secretReconciler reconciles the store's Secret in one Namespace: the source in the platform's, and a copy in a selected one.
type secretReconciler struct {
	client client.Client
	// reader reads from the API server.
	reader   client.Reader
	platform *platform.Platform
	secret   platform.SecretRef
}

// RegisterSecrets adds the reconciler of the store's Secret to a manager, whose cache must hold only Secrets of that name.
func RegisterSecrets(mgr manager.Manager, p *platform.Platform) error {
	r := &secretReconciler{mgr.GetClient(), mgr.GetAPIReader(), p, p.Defaults.Store.Secret}
	return builder.ControllerManagedBy(mgr).Named("secret").For(&corev1.Namespace{}).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.listAffectedNamespaces)).Complete(r)
}

func (r *secretReconciler) listAffectedNamespaces(ctx context.Context, secret client.Object) (requests []reconcile.Request) {
	if secret.GetNamespace() != r.platform.Namespace {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: secret.GetNamespace()}}}
	}
	var list corev1.NamespaceList
	if err := r.client.List(ctx, &list); err != nil {
		log.FromContext(ctx).Error(err, "listing namespaces")
	}
	for _, namespace := range list.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Name: namespace.Name}})
	}
	return requests
}

func (r *secretReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var namespace corev1.Namespace
	if err := r.client.Get(ctx, request.NamespacedName, &namespace); err != nil || namespace.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	switch gateway := r.platform.Gateway; {
	case namespace.Name == r.platform.Namespace:
		return reconcile.Result{}, r.completeSource(ctx)
	case r.platform.SelectsNamespace(&namespace) || gateway != nil && gateway.Namespace == namespace.Name:
		return reconcile.Result{}, r.copySource(ctx, namespace.Name)
	}
	return reconcile.Result{}, nil
}

func (r *secretReconciler) listKeys() []string {
	return slices.DeleteFunc([]string{r.secret.PasswordKey, r.secret.SealKey, r.secret.CAKey}, func(key string) bool { return key == "" })
}

// completeSource generates the missing keys of the platform's Secret, unless they have existed before. A marker
// ConfigMap, which Helm does not delete, records that the Secret was complete.
func (r *secretReconciler) completeSource(ctx context.Context) error {
	var secrets corev1.SecretList
	if err := r.reader.List(ctx, &secrets, client.MatchingFields{"metadata.name": r.secret.Name}); err != nil {
		return err
	}
	source := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.platform.Namespace, Name: r.secret.Name}}
	if index := slices.IndexFunc(secrets.Items, func(s corev1.Secret) bool { return s.Namespace == source.Namespace }); index >= 0 {
		source = &secrets.Items[index]
	}
	marker := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.platform.Namespace, Name: r.platform.Name + "-initialized"}}
	err := r.reader.Get(ctx, client.ObjectKeyFromObject(marker), &corev1.ConfigMap{})
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	hasMarker, updated := err == nil, source.DeepCopy()
	for _, key := range r.listKeys() {
		switch {
		case len(source.Data[key]) > 0:
			continue
		case key != r.secret.SealKey && (key != r.secret.PasswordKey || !r.platform.GeneratePassword):
			return fmt.Errorf("the Secret %s/%s needs the key %s for an existing store", source.Namespace, source.Name, key)
		case hasMarker || slices.ContainsFunc(secrets.Items, func(s corev1.Secret) bool { return len(s.Data[key]) > 0 }):
			return fmt.Errorf("the key %s of Secret %s/%s is missing, and is not regenerated because records may depend on it: restore it from a backup, or from its copy in another namespace", key, source.Namespace, source.Name)
		}
		if updated.Data == nil {
			updated.Data = map[string][]byte{}
		}
		value := make([]byte, 32)
		_, _ = rand.Read(value) // It never returns an error.
		updated.Data[key] = base64.StdEncoding.AppendEncode(nil, value)
	}
	if source.ResourceVersion == "" {
		err = r.client.Create(ctx, updated)
	} else if err = nil; !maps.EqualFunc(source.Data, updated.Data, bytes.Equal) {
		err = r.client.Patch(ctx, updated, client.MergeFromWithOptions(source, client.MergeFromWithOptimisticLock{}))
	}
	if err != nil || hasMarker {
		return err
	}
	return client.IgnoreAlreadyExists(r.client.Create(ctx, marker))
}

// copySource keeps the controller's copy in a namespace equal to the source. It never changes a Secret that it did
// not create, on which that namespace's records may depend, and never copies an incomplete source.
func (r *secretReconciler) copySource(ctx context.Context, namespace string) error {
	var source, existing corev1.Secret
	if err := r.client.Get(ctx, client.ObjectKey{Namespace: r.platform.Namespace, Name: r.secret.Name}, &source); err != nil {
		return client.IgnoreNotFound(err)
	}
	data := map[string][]byte{}
	for _, key := range r.listKeys() {
		if data[key] = source.Data[key]; len(data[key]) == 0 {
			return nil
		}
	}
	options := []client.ApplyOption{client.FieldOwner(api.ControllerName)}
	switch err := r.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: r.secret.Name}, &existing); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return err
	case existing.Labels[api.ManagedByLabel] != api.ControllerName || maps.EqualFunc(existing.Data, data, bytes.Equal):
		return nil
	default:
		options = append(options, client.ForceOwnership)
	}
	secret := applycorev1.Secret(r.secret.Name, namespace).WithLabels(map[string]string{api.ManagedByLabel: api.ControllerName}).WithData(data)
	return r.client.Apply(ctx, secret, options...)
}

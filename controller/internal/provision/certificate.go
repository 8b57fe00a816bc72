package provision

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	certificateValidityYears = 20
	certificateSyncInterval  = 10 * time.Second
	certificateRetryInterval = 500 * time.Millisecond
)

// Certificate provides the webhook server's certificate from the Secret NAME-tls, which it creates if necessary,
// and writes its authority to the webhook configurations named NAME. Every replica runs it.
type Certificate struct {
	// Client must not use a cache.
	Client          client.Client
	Namespace, Name string

	current atomic.Pointer[tls.Certificate]
}

// GetCertificate implements tls.Config.GetCertificate. It fails until the API server trusts the certificate.
func (c *Certificate) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if current := c.current.Load(); current != nil {
		return current, nil
	}
	return nil, errors.New("the webhook certificate is not loaded yet")
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (*Certificate) NeedLeaderElection() bool { return false }

// Start synchronizes periodically until ctx is canceled, so that a renewed Secret and a recreated configuration take effect.
func (c *Certificate) Start(ctx context.Context) error {
	for {
		interval := certificateSyncInterval
		if err := c.synchronize(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "synchronizing the webhook certificate")
			interval = certificateRetryInterval
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}

func (c *Certificate) synchronize(ctx context.Context) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name + "-tls"}, Type: corev1.SecretTypeTLS}
	err := c.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if apierrors.IsNotFound(err) {
		if secret.Data, err = generateCertificate(c.Name + "." + c.Namespace + ".svc"); err == nil {
			err = c.Client.Create(ctx, secret)
		}
	}
	if err != nil {
		return err
	}
	certificate, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return fmt.Errorf("the Secret %s: %w", secret.Name, err)
	}
	authority := secret.Data["ca.crt"]
	if len(authority) == 0 {
		authority = secret.Data[corev1.TLSCertKey]
	}
	var mutating admissionv1.MutatingWebhookConfiguration
	var validating admissionv1.ValidatingWebhookConfiguration
	key := client.ObjectKey{Name: c.Name}
	if err := errors.Join(c.Client.Get(ctx, key, &mutating), c.Client.Get(ctx, key, &validating)); err != nil {
		return err
	}
	outdated := map[client.Object]bool{}
	setAuthority := func(configuration client.Object, config *admissionv1.WebhookClientConfig) {
		if !bytes.Equal(config.CABundle, authority) {
			config.CABundle, outdated[configuration] = authority, true
		}
	}
	for i := range mutating.Webhooks {
		setAuthority(&mutating, &mutating.Webhooks[i].ClientConfig)
	}
	for i := range validating.Webhooks {
		setAuthority(&validating, &validating.Webhooks[i].ClientConfig)
	}
	for configuration := range outdated {
		if err := c.Client.Update(ctx, configuration); err != nil {
			return err
		}
	}
	c.current.Store(&certificate)
	return nil
}

// generateCertificate returns the data of a TLS Secret with a self-signed certificate for host.
func generateCertificate(host string) (map[string][]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "idemgate-controller"}, DNSNames: []string{host},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(certificateValidityYears, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	return map[string][]byte{
		corev1.TLSCertKey:       pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}),
	}, err
}

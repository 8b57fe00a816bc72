package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
)

// Authority signs certificates for one test.
type Authority struct {
	CAFile string
	Pool   *x509.CertPool
	root   Certificate
}

// Certificate is valid for both server and client authentication.
type Certificate struct {
	CertFile, KeyFile string
	TLS               tls.Certificate
}

// NewAuthority creates a self-signed root certificate.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	root := signCertificate(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "idemgate test authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	pool := x509.NewCertPool()
	pool.AddCert(root.TLS.Leaf)
	return &Authority{CAFile: root.CertFile, Pool: pool, root: root}
}

// Issue signs a certificate for IP addresses, DNS names and URIs. The first is also its
// common name, and "CN=NAME" sets only the common name.
func (a *Authority) Issue(t testing.TB, names ...string) Certificate {
	t.Helper()
	template := &x509.Certificate{
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for i, name := range names {
		if subject, only := strings.CutPrefix(name, "CN="); only {
			template.Subject.CommonName = subject
			continue
		}
		if i == 0 {
			template.Subject.CommonName = name
		}
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if strings.Contains(name, "://") {
			uri, err := url.Parse(name)
			testutil.Must(t, err)
			template.URIs = append(template.URIs, uri)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return signCertificate(t, &a.root.TLS, template)
}

func signCertificate(t testing.TB, issuer *tls.Certificate, template *x509.Certificate) Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testutil.Must(t, err)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	testutil.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	testutil.Must(t, err)

	dir := t.TempDir()
	cert := Certificate{
		CertFile: writeFile(t, dir, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))),
		KeyFile:  writeFile(t, dir, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))),
	}
	cert.TLS, err = tls.LoadX509KeyPair(cert.CertFile, cert.KeyFile)
	testutil.Must(t, err)
	return cert
}

package serve

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// socketMode grants access to an Envoy that runs as another user in the same group.
const socketMode = 0o660

func listen(address string) (net.Listener, error) {
	if path, ok := strings.CutPrefix(address, "unix://"); ok && strings.HasPrefix(path, "/") {
		return listenUnix(path)
	}
	if _, _, err := net.SplitHostPort(address); err != nil || strings.Contains(address, "/") {
		return nil, fmt.Errorf("--listen %q is neither host:port nor unix:///path", address)
	}
	return net.Listen("tcp", address)
}

// listenUnix listens on path. It removes an existing file only if that is a stale socket.
func listenUnix(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if live, err := net.Dial("unix", path); err == nil {
			live.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			os.Remove(path)
		}
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, socketMode); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

func isNonLoopback(listener net.Listener) bool {
	address, ok := listener.Addr().(*net.TCPAddr)
	return ok && !address.IP.IsLoopback()
}

type tlsFiles struct {
	cert, key, clientCA string
}

// credentials reads the files for each connection, so that rotation needs no restart. Envoy opens few connections.
func (f tlsFiles) credentials(log *slog.Logger) (credentials.TransportCredentials, error) {
	if f == (tlsFiles{}) {
		return insecure.NewCredentials(), nil
	}
	if f.cert == "" || f.key == "" {
		return nil, errors.New("TLS needs both --tls-cert and --tls-key")
	}
	first, err := f.load()
	if err != nil {
		return nil, err
	}
	var lastValid atomic.Pointer[tls.Config]
	lastValid.Store(first)
	return credentials.NewTLS(&tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if config, err := f.load(); err == nil {
			lastValid.Store(config)
		} else {
			log.Warn("reloading the TLS files failed; using the previous ones", "error", err)
		}
		return lastValid.Load(), nil
	}}), nil
}

func (f tlsFiles) load() (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if f.clientCA == "" {
		return config, nil
	}
	authorities, err := os.ReadFile(f.clientCA)
	if err != nil {
		return nil, fmt.Errorf("--tls-client-ca: %w", err)
	}
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("--tls-client-ca: %s contains no PEM certificate", f.clientCA)
	}
	return config, nil
}

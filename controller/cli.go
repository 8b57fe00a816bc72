package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
	"github.com/idemgate/idemgate/controller/internal/render"
)

// runCLI runs a command of the idemgate program, which is in the same directory as this one, with the settings of
// the policy at reference.
func runCLI(command, reference string, args []string) error {
	namespace, name, _ := strings.Cut(reference, "/")
	if namespace == "" || name == "" {
		return fmt.Errorf("expected NAMESPACE/POLICY, found %q\n%s", reference, usage)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	e, err := loadEnvironment()
	if err != nil {
		return err
	}
	directory, err := os.MkdirTemp("", "idemgate")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	settingsPath, err := e.writeSettings(ctx, client.ObjectKey{Namespace: namespace, Name: name}, directory)
	if err != nil {
		return err
	}
	program := filepath.Join(filepath.Dir(os.Args[0]), "idemgate")
	cmd := exec.CommandContext(ctx, program, append(append([]string{command}, args...), "--config", settingsPath)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd.Run()
}

// writeSettings writes the settings that a policy's proxies have, and the files that they name, into directory.
func (e *environment) writeSettings(ctx context.Context, key client.ObjectKey, directory string) (settingsPath string, err error) {
	var resource api.IdempotencyPolicy
	if err := e.client.Get(ctx, key, &resource); err != nil {
		return "", err
	}
	source, err := e.platform.ParsePolicy(&resource)
	if err != nil {
		return "", err
	}
	secretKey := client.ObjectKey{Namespace: key.Namespace, Name: e.platform.Defaults.Store.Secret.Name}
	if source.IsGateway {
		secretKey.Namespace = e.platform.Gateway.Namespace
	}
	var secret corev1.Secret
	if err := e.client.Get(ctx, secretKey, &secret); err != nil {
		return "", err
	}
	// Records must stay accessible while the platform's overrideMode is off.
	release := e.platform.NewRelease(source, platform.Sidecar, render.Values{"overrideMode": ""})
	var store, document render.Values
	release.Decode("store", &store)
	release.Decode("policy", &document)
	err = release.Err()
	for setting, value := range store {
		if mountedPath, isText := value.(string); isText && strings.HasSuffix(setting, "File") {
			filePath := filepath.Join(directory, setting)
			store[setting], err = filePath, errors.Join(err, os.WriteFile(filePath, secret.Data[path.Base(mountedPath)], 0o600))
		}
	}
	settings, encodeErr := json.Marshal(render.Values{"namespace": source.Namespace, "store": store, "policies": []any{document}})
	settingsPath = filepath.Join(directory, "settings.json")
	return settingsPath, errors.Join(err, encodeErr, os.WriteFile(settingsPath, settings, 0o600))
}

// Package module hosts the filter inside Envoy, as a dynamic module. It only translates.
package module

// #cgo CFLAGS: -Wall -std=gnu23
// #include "abi.h"
import "C"

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/cgo"
	"time"

	"github.com/idemgate/idemgate/internal/app"
	"github.com/idemgate/idemgate/internal/guard"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/version"
)

const (
	filterName = "idemgate"
	// drainTimeout is how long a replaced configuration may continue its attempts and saves.
	drainTimeout = time.Hour
)

// idemgateConfigure returns the configuration's handle, or 0 to reject it.
//
//export idemgateConfigure
func idemgateConfigure(name, document C.text) (config C.uintptr_t) {
	defer guard.Recover(log, nil)
	log.Info("loading", "version", version.Number)
	instance, err := configure(viewString(name), []byte(viewString(document)))
	if err != nil {
		log.Error("the configuration is refused", "error", err)
		return 0
	}
	return C.uintptr_t(cgo.NewHandle(instance))
}

// configure returns no instance if Envoy only validates.
func configure(name string, document []byte) (*app.Instance, error) {
	if name != filterName {
		return nil, fmt.Errorf("filter_name is %q; it must be %q", name, filterName)
	}
	parsed, err := settings.ParseNamed("filter_config", document)
	if err != nil {
		return nil, err
	}
	if C.envoy_dynamic_module_callback_is_validation_mode() {
		_, err := app.Check(parsed)
		return nil, err
	}
	adjustGOMAXPROCS(int(C.envoy_dynamic_module_callback_get_concurrency()))
	return app.Start(parsed, log)
}

// adjustGOMAXPROCS gives each of Envoy's workers a processor of Go's, without which it would wait to enter
// the filter, and leaves two for the store and the relay. Go counts a CPU limit, and Envoy need not.
func adjustGOMAXPROCS(workers int) {
	if required := workers + 2; os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < required {
		runtime.GOMAXPROCS(required)
		log.Info("following Envoy's concurrency", "GOMAXPROCS", runtime.GOMAXPROCS(0))
	}
}

func lookupInstance(config C.uintptr_t) *app.Instance {
	return cgo.Handle(config).Value().(*app.Instance)
}

//export idemgateDestroyConfig
func idemgateDestroyConfig(config C.uintptr_t) {
	defer guard.Recover(log, nil)
	instance := lookupInstance(config)
	cgo.Handle(config).Delete()
	if instance == nil {
		return
	}
	guard.Go(log, func() {
		defer instance.Close()
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		if instance.Drain(ctx) != nil {
			log.Warn("giving up on a removed configuration's writes; their keys will be unknown", "count", instance.Gate.OpenExchanges())
		}
	})
}

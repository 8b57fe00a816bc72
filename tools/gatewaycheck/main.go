// Gatewaycheck runs Envoy Gateway's own validator on EnvoyProxy resources, for the chart tests.
// It is a separate module, so that no Kubernetes library enters the product's go.mod.
//
// It reads JSON resources from standard input, and prints one line for each: "ok", or the error.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/envoyproxy/gateway/api/v1alpha1"
	"github.com/envoyproxy/gateway/api/v1alpha1/validation"
)

func main() {
	decoder := json.NewDecoder(os.Stdin)
	decoder.DisallowUnknownFields()
	for {
		var proxy v1alpha1.EnvoyProxy
		if err := decoder.Decode(&proxy); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if err := validation.ValidateEnvoyProxy(&proxy); err != nil {
			fmt.Printf("%q\n", err)
		} else {
			fmt.Println("ok")
		}
	}
}

// Command generate writes policy.schema.json to the current directory. Run it with go generate ./schema.
package main

import (
	"log"
	"os"

	"github.com/idemgate/idemgate/policy"
)

func main() {
	text, err := policy.JSONSchema()
	if err == nil {
		err = os.WriteFile("policy.schema.json", text, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

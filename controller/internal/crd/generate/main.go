// Generate writes the CustomResourceDefinitions to the directory that is its argument.
package main

import (
	"log"
	"os"
	"path/filepath"

	"github.com/idemgate/idemgate/controller/internal/crd"
)

func main() {
	files, err := crd.Generate()
	if err != nil {
		log.Fatal(err)
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(os.Args[1], name), text, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

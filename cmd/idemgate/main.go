// Command idemgate checks and drafts policies, computes fingerprints, manages records and serves ext_proc.
package main

import (
	"os"

	"github.com/idemgate/idemgate/internal/cli"
)

func main() { os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

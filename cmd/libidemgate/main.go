// Command libidemgate is the Envoy dynamic module. Build it with -buildmode=c-shared.
package main

import _ "github.com/idemgate/idemgate/filter/module"

func main() {}

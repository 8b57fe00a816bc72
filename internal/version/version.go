// Package version names this build.
package version

// Number is the release. The Makefile and the charts take it from here.
const Number = "0.2.0"

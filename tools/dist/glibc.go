package main

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"
)

// envoyGlibcMinor is the minor version of the oldest glibc 2 that the library must load on: that of
// Ubuntu 22.04, the base of Envoy's standard image. The distroless and Istio images have newer ones.
const envoyGlibcMinor = 35

// glibcLibraries are the shared libraries that every one of those images has.
var glibcLibraries = []string{
	"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "libresolv.so.2",
	"ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1",
}

// checkLibrary fails if the file would not load in an image that has only glibc 2.minor.
func checkLibrary(path string, minor int) error {
	library, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer library.Close()
	needs, err := library.DynamicVersionNeeds()
	if err != nil {
		return fmt.Errorf("%s is not linked against glibc: %w", path, err)
	}
	names, err := library.ImportedLibraries()
	if err != nil {
		return err
	}
	for _, name := range names {
		if !slices.Contains(glibcLibraries, name) {
			return fmt.Errorf("%s needs %s, which Envoy's images may lack", path, name)
		}
	}
	for _, need := range needs {
		for _, version := range need.Needs {
			// A name with no number, such as GLIBC_ABI_DT_RELR, marks a feature of a later glibc.
			var needed int
			if _, err := fmt.Sscanf(version.Dep, "GLIBC_2.%d", &needed); err != nil || needed > minor {
				return fmt.Errorf("%s needs %s, and Envoy's image has glibc 2.%d: build on a system with an older one, such as Ubuntu 22.04",
					path, strings.ReplaceAll(version.Dep, "GLIBC_", "glibc "), minor)
			}
		}
	}
	return nil
}

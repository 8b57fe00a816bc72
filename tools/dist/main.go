// Dist turns built programs into a release: an archive, an OCI image and checksums. "make dist" runs it.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

// release describes the inputs to package.
type release struct {
	version string
	// source is the checkout; buildDir contains the programs and the chart packages.
	source, buildDir string
	// caBundle is a PEM file of public certificate authorities.
	caBundle string
}

func main() {
	var r release
	flag.StringVar(&r.version, "version", "", "the release's number")
	flag.StringVar(&r.source, "source", "", "the checkout")
	flag.StringVar(&r.buildDir, "built", "", "the directory with the programs and the chart packages")
	flag.StringVar(&r.caBundle, "roots", "", "the public certificate authorities for the image")
	out := flag.String("out", "", "the directory to write to")
	flag.Parse()

	log.SetFlags(0)
	if err := r.write(*out); err != nil {
		log.Fatal("dist: ", err)
	}
}

func (r release) write(out string) error {
	if err := checkLibrary(filepath.Join(r.buildDir, "libidemgate.so"), envoyGlibcMinor); err != nil {
		return err
	}
	notices, err := collectNotices(filepath.Join(r.buildDir, "libidemgate.so"), filepath.Join(r.buildDir, "idemgate"), filepath.Join(r.buildDir, "idemgate-controller"))
	if err != nil {
		return err
	}
	files := tree{}
	if err := files.add(r.buildDir, "idemgate-"+r.version+".tgz", "idemgate-policy-"+r.version+".tgz"); err != nil {
		return err
	}
	baseName := fmt.Sprintf("idemgate-%s-linux-%s", r.version, runtime.GOARCH)
	if files[baseName+".tar.gz"], err = r.buildArchive(baseName, notices); err != nil {
		return err
	}
	if files[baseName+".oci.tar"], err = r.buildImage(notices); err != nil {
		return err
	}
	files["SHA256SUMS"] = formatChecksums(files)

	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := os.WriteFile(filepath.Join(out, name), files[name].content, 0o644); err != nil {
			return err
		}
		fmt.Println(filepath.Join(out, name))
	}
	return nil
}

// buildArchive uses the checkout's directory layout, so that the manual's commands work in both.
func (r release) buildArchive(baseName string, notices file) (file, error) {
	programs, files := tree{}, tree{noticesName: notices}
	if err := programs.add(r.buildDir, "idemgate", "libidemgate.so"); err != nil {
		return file{}, err
	}
	maps.Copy(files, programs.withPrefix("bin"))
	err := files.add(r.source, "LICENSE", "*.md", "docs", "schema/*.json", "envoy.yaml", "examples/policies", "examples/extproc")
	if err != nil {
		return file{}, err
	}
	files["SHA256SUMS"] = formatChecksums(files)
	return files.withPrefix(baseName).tarGzip()
}

// formatChecksums lists files as "sha256sum --check" reads them.
func formatChecksums(files tree) file {
	var list []byte
	for _, name := range slices.Sorted(maps.Keys(files)) {
		list = fmt.Appendf(list, "%x  %s\n", sha256.Sum256(files[name].content), name)
	}
	return file{content: list}
}

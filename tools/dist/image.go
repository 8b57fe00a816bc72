package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// buildImage returns an OCI layout, as a tar file, with one image that has no base. The library is in
// its root directory, so it has the same path in an image volume as after "idemgate-pod copy".
func (r release) buildImage(notices file) (file, error) {
	layer, err := r.buildLayer(notices)
	if err != nil {
		return file{}, err
	}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/idemgate"},
			User:       "65532:65532",
			Labels:     map[string]string{"org.opencontainers.image.title": "idemgate", "org.opencontainers.image.version": r.version},
		},
	})
	if err != nil {
		return file{}, err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return file{}, err
	}
	return r.buildLayout(image)
}

func (r release) buildLayer(notices file) (v1.Layer, error) {
	roots, err := os.ReadFile(r.caBundle)
	if err != nil {
		return nil, fmt.Errorf("set CA_BUNDLE to a PEM file of public certificate authorities: %w", err)
	}
	files := tree{noticesName: notices, "etc/ssl/certs/ca-certificates.crt": {content: roots}}
	if err := files.add(r.buildDir, "idemgate", "idemgate-controller", "idemgate-pod", "libidemgate.so"); err != nil {
		return nil, err
	}
	if err := files.add(r.source, "LICENSE"); err != nil {
		return nil, err
	}
	packed, err := files.tarGzip()
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.content)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}

func (r release) buildLayout(image v1.Image) (file, error) {
	dir, err := os.MkdirTemp("", "idemgate-image")
	if err != nil {
		return file{}, err
	}
	defer os.RemoveAll(dir)
	index, err := layout.Write(dir, empty.Index)
	if err != nil {
		return file{}, err
	}
	err = index.AppendImage(image,
		layout.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}),
		layout.WithAnnotations(map[string]string{
			"org.opencontainers.image.ref.name": r.version,
			// containerd imports the image under this name, which is the charts' default.
			"io.containerd.image.name": "docker.io/library/idemgate:" + r.version,
		}))
	if err != nil {
		return file{}, err
	}
	files := tree{}
	if err := files.add(dir, "*"); err != nil {
		return file{}, err
	}
	return files.tar()
}

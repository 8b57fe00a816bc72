module github.com/idemgate/idemgate/tools/dist

go 1.27.0

require (
	github.com/google/go-containerregistry v0.22.1
	golang.org/x/mod v0.44.0
)

require (
	github.com/klauspost/compress v1.21.1 // indirect
	github.com/opencontainers/go-digest v1.0.0 // indirect
	github.com/opencontainers/image-spec v1.1.1 // indirect
	golang.org/x/sync v0.25.0 // indirect
)

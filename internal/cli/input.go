package cli

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/openapi"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/policy/filesource"
)

const stdinPath = "-"

// displayName returns the name of path in messages.
func displayName(path string) string {
	if path == stdinPath {
		return "<stdin>"
	}
	return path
}

// checkStdin returns an error if more than one of paths is standard input, which can be read only once.
func checkStdin(paths ...string) error {
	if i := slices.Index(paths, stdinPath); i >= 0 && slices.Contains(paths[i+1:], stdinPath) {
		return errors.New("only one file can be - (standard input)")
	}
	return nil
}

// rejectEmptyFlags returns an error if one of flags is set to "", so that an unset shell variable cannot silently skip a check.
func rejectEmptyFlags(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return errors.New("--" + name + " is empty")
		}
	}
	return nil
}

func openInput(cmd *cobra.Command, path string) (io.ReadCloser, error) {
	if path == stdinPath {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(path)
}

func readDocument(cmd *cobra.Command, path string) ([]byte, error) {
	file, err := openInput(cmd, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return strict.ReadAll(displayName(path), file)
}

func loadSettings(cmd *cobra.Command, path string) (*settings.Settings, error) {
	data, err := readDocument(cmd, path)
	if err != nil {
		return nil, err
	}
	return settings.ParseNamed(displayName(path), data)
}

func loadPolicies(cmd *cobra.Command, path string) (*policy.Set, error) {
	if path != stdinPath {
		return filesource.Load(path)
	}
	data, err := readDocument(cmd, path)
	if err != nil {
		return nil, err
	}
	return policy.Parse(displayName(path), data)
}

// specFlags are the flags that name an API's descriptions.
type specFlags struct{ openAPI, basePath, descriptorSet string }

func (f *specFlags) register(cmd *cobra.Command, purpose string) {
	cmd.Flags().StringVar(&f.openAPI, "openapi", "", purpose+" this OpenAPI `FILE`, in YAML or JSON")
	cmd.Flags().StringVar(&f.descriptorSet, "descriptor-set", "", purpose+" the gRPC services of this binary FileDescriptorSet `FILE`")
	cmd.Flags().StringVar(&f.basePath, "base-path", "", "the `PATH` under which Envoy sees the OpenAPI operations, if not their server's; / for none")
}

func (f *specFlags) isSet() bool { return f.openAPI != "" || f.descriptorSet != "" }

// validate checks the flags, and that at most one of their files and otherPaths is standard input.
func (f *specFlags) validate(cmd *cobra.Command, otherPaths ...string) error {
	if f.basePath != "" && f.openAPI == "" {
		return usageError(cmd, errors.New("--base-path needs --openapi"))
	}
	return errors.Join(rejectEmptyFlags(cmd, "openapi", "descriptor-set", "base-path"), checkStdin(append(otherPaths, f.openAPI, f.descriptorSet)...))
}

// load returns the operations of both descriptions.
func (f *specFlags) load(cmd *cobra.Command) (*openapi.Spec, error) {
	combined := &openapi.Spec{}
	if f.openAPI != "" {
		file, err := openInput(cmd, f.openAPI)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if combined, err = openapi.Read(file, openapi.Options{Name: displayName(f.openAPI), BasePath: f.basePath}); err != nil {
			return nil, err
		}
	}
	if f.descriptorSet != "" {
		services, err := loadDescriptorSet(cmd, f.descriptorSet)
		if err != nil {
			return nil, err
		}
		combined.Add(services)
	}
	return combined, nil
}

func loadDescriptorSet(cmd *cobra.Command, path string) (*openapi.Spec, error) {
	file, err := openInput(cmd, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return openapi.ReadDescriptorSet(file, displayName(path))
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/doctor"
)

const configDumpTimeout = 30 * time.Second

type doctorFlags struct{ config, policies string }

func doctorCommand() *cobra.Command {
	var flags doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor [FILE|URL]",
		Short: "Check an Envoy configuration for unsafe uses of the filter",
		Long: `Doctor reads an Envoy bootstrap or the output of Envoy's /config_dump, from standard input by default.
It prints the line, listener and route of each misconfiguration, and exits with 1 if there is one.`,
		Example: `  idemgate doctor envoy.yaml
  idemgate doctor http://127.0.0.1:9901 --policies policy.yaml
  idemgate doctor examples/extproc/envoy.yaml --config examples/extproc/idemgate.yaml`,
		Args: requireArguments(0, 1),
		RunE: flags.run,
	}
	cmd.Flags().StringVar(&flags.config, "config", "", "the settings `FILE` of the ext_proc server")
	cmd.Flags().StringVar(&flags.policies, "policies", "", "read the policies from `PATH`, instead of the path in the settings")
	return cmd
}

func (f *doctorFlags) run(cmd *cobra.Command, args []string) error {
	source := stdinPath
	if len(args) == 1 {
		source = args[0]
	}
	err := errors.Join(rejectEmptyFlags(cmd, "config", "policies"), checkStdin(source, f.config, f.policies))
	if err != nil {
		return err
	}
	var options doctor.Options
	if f.config != "" {
		if options.ProcessorSettings, err = readDocument(cmd, f.config); err != nil {
			return err
		}
	}
	if f.policies != "" {
		if options.Policies, err = loadPolicies(cmd, f.policies); err != nil {
			return err
		}
	}
	name, config, err := readEnvoyConfig(cmd, source)
	if err != nil {
		return err
	}
	findings, err := doctor.Check(config, options)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, finding := range findings {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s:%s\n", name, finding)
	}
	if len(findings) > 0 {
		return errNegativeResult
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), "ok:", name)
	return err
}

// readEnvoyConfig reads a file or a URL, and returns the name that messages use for it.
func readEnvoyConfig(cmd *cobra.Command, source string) (name string, config []byte, err error) {
	if strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://") {
		return fetchConfigDump(cmd.Context(), source)
	}
	file, err := openInput(cmd, source)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	config, err = io.ReadAll(io.LimitReader(file, doctor.MaxSize+1))
	return displayName(source), config, err
}

// fetchConfigDump appends /config_dump to an address that has no path.
func fetchConfigDump(ctx context.Context, address string) (name string, config []byte, err error) {
	location, err := url.Parse(address)
	if err != nil {
		return "", nil, err
	}
	if strings.Trim(location.Path, "/") == "" {
		location.Path = "/config_dump"
	}
	ctx, cancel := context.WithTimeout(ctx, configDumpTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String(), nil)
	if err != nil {
		return "", nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", nil, fmt.Errorf("GET %s: %s; expected the address of Envoy's admin interface", location.Redacted(), response.Status)
	}
	config, err = io.ReadAll(io.LimitReader(response.Body, doctor.MaxSize+1))
	return location.Redacted(), config, err
}

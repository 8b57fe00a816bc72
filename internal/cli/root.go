// Package cli is the idemgate command.
package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/cli/record"
	"github.com/idemgate/idemgate/internal/cli/serve"
	"github.com/idemgate/idemgate/internal/cli/trace"
	"github.com/idemgate/idemgate/internal/version"
	"github.com/idemgate/idemgate/schema"
)

// The exit codes follow diff and grep.
const (
	exitNegativeResult = 1
	exitFailure        = 2
)

// errNegativeResult is returned by a command that completed and printed a negative result.
var errNegativeResult = errors.New("negative result")

// Run runs one command line and returns the exit code.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.Execute()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNegativeResult):
		return exitNegativeResult
	}
	fmt.Fprintln(stderr, "idemgate:", strings.TrimSpace(err.Error()))
	var coded interface{ ExitCode() int }
	if errors.As(err, &coded) {
		return coded.ExitCode()
	}
	return exitFailure
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "idemgate",
		Short: "Make retried writes safe at the edge",
		Long: `idemgate is an Envoy filter that enforces Idempotency-Key. This command works with its
policies, fingerprints and records, and runs the filter as an ext_proc server.

A file named - is standard input. The exit code is 0 for success, 1 for a negative result
(a policy has errors, two bodies differ) and 2 if the command failed.`,
		Example: `  idemgate init --openapi openapi.yaml > policy.yaml
  idemgate check policy.yaml
  idemgate diff --policy policy.yaml POST /v1/payments first.json retry.json`,
		Version:       version.Number,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("idemgate {{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(checkCommand(), initCommand(), fingerprintCommand(), diffCommand(), keyCommand(), schemaCommand(), versionCommand())
	root.AddCommand(record.Command(), serve.Command())
	root.AddCommand(doctorCommand())
	root.AddCommand(trace.Command(), fieldCommand())
	return root
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nusage: %s\nSee %q for examples", err, cmd.UseLine(), cmd.CommandPath()+" --help")
}

// requireArguments accepts minCount to maxCount positional arguments.
func requireArguments(minCount, maxCount int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < minCount:
			return usageError(cmd, errors.New("too few arguments"))
		case len(args) > maxCount:
			return usageError(cmd, errors.New("too many arguments"))
		}
		return nil
	}
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  idemgate version",
		Args:    requireArguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "idemgate", version.Number)
			return err
		},
	}
}

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of a policy, for editors",
		Example: "  idemgate schema > policy.schema.json",
		Args:    requireArguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := cmd.OutOrStdout().Write(schema.Policy)
			return err
		},
	}
}

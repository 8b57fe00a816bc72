package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/store"
)

func keyCommand() *cobra.Command {
	const example = `  idemgate key hash --config idemgate.yaml 8e03978e-40d5-43e8-bc93-6894a57f9324
  idemgate key hash --config idemgate.yaml - < key.txt`
	cmd := &cobra.Command{
		Use:     "key hash --config FILE KEY",
		Short:   "Work with idempotency keys",
		Example: example,
		// Without RunE, cobra prints help and exits with 0 for an unknown subcommand.
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError(cmd, errors.New("expected the command hash"))
		},
	}
	cmd.AddCommand(newHashCommand(&cobra.Command{
		Use:   "hash --config FILE KEY",
		Short: "Print the hash under which a key appears in spans and record listings",
		Long: `Hash prints a key's idempotency.key_hash, on one line for each secret in store.secretsFile.
The first line is for the current secret. Services that share a secret have the same hash.
KEY is the header's value, quoted or bare. Pass - to keep it out of the shell's history.`,
		Example: example,
	}, filter.ParseKey, (*store.Secret).HashKey))
	return cmd
}

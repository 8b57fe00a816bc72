package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/store"
)

func fieldCommand() *cobra.Command {
	const example = "  idemgate field hash --config idemgate.yaml /sent_at"
	cmd := &cobra.Command{
		Use:     "field hash --config FILE POINTER",
		Short:   "Work with the names of body fields",
		Example: example,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError(cmd, errors.New("expected the command hash"))
		},
	}
	cmd.AddCommand(newHashCommand(&cobra.Command{
		Use:   "hash --config FILE POINTER",
		Short: "Print the hash under which a body field appears in idempotency.changed",
		Long: `Hash prints the keyed hash of a JSON pointer, on one line for each secret in store.secretsFile.
Spans show its first 16 digits in place of a changed field that the policy does not mention.`,
		Example: example,
	}, parsePointer, (*store.Secret).HashField))
	return cmd
}

func parsePointer(text string) (string, error) {
	if !strings.HasPrefix(text, "/") {
		return "", errors.New("a JSON pointer starts with /")
	}
	return text, nil
}

package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/store"
)

var errConfigRequired = errors.New("--config is required: the hash is keyed with the secrets in store.secretsFile")

// loadSecrets reads the settings at path, and the secrets in their store.secretsFile.
func loadSecrets(cmd *cobra.Command, path string) (*settings.Settings, []*store.Secret, error) {
	config, err := loadSettings(cmd, path)
	if err != nil {
		return nil, nil, err
	}
	if config.Store.SecretsFile == "" {
		return nil, nil, fmt.Errorf("%s: store.secretsFile is not set, so the filter's hashes cannot be computed outside its process", displayName(path))
	}
	secrets, err := store.ReadSecrets(config.Store.SecretsFile)
	return config, secrets, err
}

// hashWithEach returns the hexadecimal hash of value under each secret, in order.
func hashWithEach[T any](secrets []*store.Secret, hash func(*store.Secret, T) store.Hash, value T) []string {
	hashes := make([]string, len(secrets))
	for i, secret := range secrets {
		hashes[i] = hash(secret, value).String()
	}
	return hashes
}

// newHashCommand returns a "hash" subcommand, which prints the hash of its parsed argument under each secret.
func newHashCommand[T any](cmd *cobra.Command, parse func(string) (T, error), hash func(*store.Secret, T) store.Hash) *cobra.Command {
	configPath := cmd.Flags().String("config", "", "the settings `FILE` whose store.secretsFile keys the hash")
	cmd.Args = requireArguments(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *configPath == "" {
			return usageError(cmd, errConfigRequired)
		}
		text := args[0]
		if err := checkStdin(text, *configPath); err != nil {
			return err
		}
		if text == stdinPath {
			data, err := readDocument(cmd, text)
			if err != nil {
				return err
			}
			text = strings.TrimPrefix(string(data), "\ufeff")
		}
		value, err := parse(strings.TrimSpace(text))
		if err != nil {
			return fmt.Errorf("invalid %s: %w", cmd.Parent().Name(), err)
		}
		_, secrets, err := loadSecrets(cmd, *configPath)
		if err != nil {
			return err
		}
		return printLines(cmd.OutOrStdout(), hashWithEach(secrets, hash, value))
	}
	return cmd
}

func printLines(w io.Writer, lines []string) error {
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}

// Package record implements "idemgate record", which lists, shows, deletes and resolves records.
package record

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/app"
	"github.com/idemgate/idemgate/internal/cli/flagvalue"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// minStoreTimeout is the lower bound for store.timeout, whose configured value assumes a local network.
const minStoreTimeout = 10 * time.Second

// Command returns "record" with its subcommands.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "record list|show|delete|resolve",
		Short: "List, show, delete and resolve records in the store",
		Long: `These commands read the filter's own settings file, and see only its namespace.

The exit code is 1 if a named record does not exist, or if one could not be changed.`,
		Example: `  idemgate record list --config idemgate.yaml --state unknown
  idemgate record show --config idemgate.yaml --policy payments --route create-payment --key KEY --scope acct_1`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError(cmd, errors.New("expected the command list, show, delete or resolve"))
		},
	}
	cmd.AddCommand(listCommand(), showCommand(), deleteCommand(), resolveCommand())
	return cmd
}

func usageError(cmd *cobra.Command, err error) error { return cmd.FlagErrorFunc()(cmd, err) }

// negativeResult is an error with exit code 1: the command completed, but a record was missing or unchanged.
type negativeResult struct{ error }

func (negativeResult) ExitCode() int { return 1 }

// commonFlags are the flags of every subcommand.
type commonFlags struct {
	config string
	json   bool
}

func (c *commonFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.config, "config", "", "the filter's settings `FILE`")
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON, one object a line")
}

// session is an open store.
type session struct {
	ctx      context.Context
	settings *settings.Settings
	store    *store.Store
	// loadPolicies reads the policies once.
	loadPolicies func() (*policy.Set, error)
}

// run opens the store and calls action. An interrupt cancels the session's context.
func (c *commonFlags) run(cmd *cobra.Command, action func(*session) error) error {
	if err := flagvalue.RejectEmpty(cmd); err != nil {
		return usageError(cmd, err)
	}
	if c.config == "" {
		return usageError(cmd, errors.New("--config is required"))
	}
	loaded, err := settings.Load(c.config)
	if err != nil {
		return err
	}
	if app.IsMemoryStore(loaded.Store) {
		return errors.New("store.url is memory://, whose records are inside the filter's process and not accessible to this command; restarting that process deletes them all")
	}
	loaded.Store.Timeout = max(loaded.Store.Timeout, minStoreTimeout)
	// Every failure is returned as an error, so logging would duplicate it.
	recordStore, err := app.OpenStore(loaded, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer recordStore.Close()
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second interrupt terminates a process that is blocked writing its output.
	context.AfterFunc(ctx, stop)
	if err = action(&session{ctx, loaded, recordStore, sync.OnceValues(loaded.Policies.Load)}); err != nil && ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

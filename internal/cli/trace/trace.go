// Package trace implements "idemgate trace", which finds the attempts of an operation in Jaeger and explains them.
package trace

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/cli/flagvalue"
	"github.com/idemgate/idemgate/internal/cli/output"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/strict"
)

const (
	defaultWindowAround = time.Hour
	defaultWindowBefore = 24 * time.Hour
)

type options struct {
	selector
	config, around, window, jaegerURL string
	headers                           []string
	json                              bool
}

// Command returns "trace".
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "trace --config FILE (--key KEY | --ref NAME=VALUE | --scope VALUE) [--around TIME] [--jaeger URL]",
		Short: "Show every attempt of an operation, and whether anything ran twice",
		Long: `Trace searches Jaeger for the attempts in every service that shares the secret in --config. It prints them
in order, and then what happened. Without --jaeger, it prints the queries for TraceQL and grep.

The exit code is 1 if something ran twice or may have, or if no attempt was found.`,
		Example: `  idemgate trace --config idemgate.yaml --ref order=8812 --around 2027-01-04T15:00:00Z --jaeger http://jaeger:16686
  idemgate trace --config idemgate.yaml --key KEY --scope acct_1`,
		RunE: func(cmd *cobra.Command, args []string) error {
			period, err := o.validate(cmd, args)
			if err != nil {
				return cmd.FlagErrorFunc()(cmd, err)
			}
			return o.run(cmd, period)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.config, "config", "", "the settings `FILE` whose store.secretsFile keys the hashes")
	flags.StringVar(&o.key, "key", "", "the idempotency `KEY`, as the client sent it")
	flags.StringArrayVar(&o.references, "ref", nil, "a reference from the policy's correlate setting, as `NAME=VALUE`; may be repeated")
	flags.StringArrayVar(&o.scope, "scope", nil, "the caller's `VALUE`, or SOURCE=VALUE for each of several sources")
	flags.StringVar(&o.around, "around", "", "the approximate `TIME`, such as 2027-01-04T15:00:00Z, or 3h (ago)")
	flags.StringVar(&o.window, "window", "", "the `DURATION` to search on each side of --around (default 1h), or else before now (default 24h)")
	flags.StringVar(&o.jaegerURL, "jaeger", "", "the `URL` of Jaeger's query service")
	flags.StringArrayVarP(&o.headers, "header", "H", nil, "a `HEADER` for requests to Jaeger, as 'Name: value'; may be repeated")
	flags.BoolVar(&o.json, "json", false, "print one JSON object")
	return cmd
}

// timeRange is the period in which spans are searched.
type timeRange struct{ start, end time.Time }

func (o *options) validate(cmd *cobra.Command, args []string) (timeRange, error) {
	switch err := flagvalue.RejectEmpty(cmd); {
	case err != nil:
		return timeRange{}, err
	case len(args) > 0:
		return timeRange{}, errors.New("unexpected argument: pass it with --key, --ref or --scope")
	case o.config == "":
		return timeRange{}, errors.New("--config is required: spans hold hashes that are keyed with the secrets in store.secretsFile")
	case o.key == "" && o.references == nil && o.scope == nil:
		return timeRange{}, errors.New("one of --key, --ref and --scope is required")
	}
	center, err := flagvalue.ParseTime("--around", o.around, time.Now())
	if err != nil {
		return timeRange{}, err
	}
	window := defaultWindowAround
	if o.around == "" {
		window = defaultWindowBefore
	}
	if o.window != "" {
		var ok bool
		if window, ok = strict.ParseDuration(o.window); !ok || window <= 0 {
			return timeRange{}, fmt.Errorf("--window: expected a duration such as 30m or 7d, found %s", strict.Quote(o.window))
		}
	}
	if o.around == "" {
		// The proxies' clocks may be ahead of this one.
		return timeRange{center.Add(-window), center.Add(time.Minute)}, nil
	}
	return timeRange{center.Add(-window), center.Add(window)}, nil
}

// negativeResult is an error with exit code 1.
type negativeResult struct{ error }

func (negativeResult) ExitCode() int { return 1 }

func (o *options) run(cmd *cobra.Command, period timeRange) error {
	config, err := settings.Load(o.config)
	if err != nil {
		return err
	}
	queries, err := o.buildQueries(config)
	if err != nil {
		return err
	}
	if o.jaegerURL == "" {
		return o.print(cmd, newQueriesView(queries, period))
	}
	client, err := newJaegerClient(o.jaegerURL, o.headers, period)
	if err != nil {
		return err
	}
	found, err := findAttempts(cmd.Context(), client, queries)
	if err != nil {
		return err
	}
	report := analyze(found)
	if err = o.print(cmd, newReportView(report, period, client.formatTraceURL)); err != nil {
		return err
	}
	switch {
	case len(report.attempts) == 0:
		return negativeResult{errors.New("no attempt was found")}
	case report.ranTwice() == confirmed:
		return negativeResult{errors.New("an operation ran more than once")}
	case report.ranTwice() == possible:
		return negativeResult{errors.New("an operation may have run more than once")}
	}
	return nil
}

func (o *options) print(cmd *cobra.Command, view interface{ formatText() []byte }) error {
	if o.json {
		return output.WriteJSON(cmd.OutOrStdout(), view)
	}
	_, err := cmd.OutOrStdout().Write(view.formatText())
	return err
}

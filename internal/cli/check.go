package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/app"
	"github.com/idemgate/idemgate/internal/openapi"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/policy"
)

type checkFlags struct {
	spec            specFlags
	require         requireFlags
	config, against string
	strict          bool
}

// invalidSettingsError is an error that would prevent the filter from starting.
type invalidSettingsError struct{ error }

func checkCommand() *cobra.Command {
	var flags checkFlags
	cmd := &cobra.Command{
		Use:   "check PATH",
		Short: "Validate policies with the filter's own loader",
		Long: `Check loads a policy file, or a directory of them, exactly as the filter does.
It exits with 1 if it finds an error. Errors and warnings go to standard error.`,
		Example: `  idemgate check policies/
  idemgate check policy.yaml --openapi openapi.yaml
  idemgate check policy.yaml --descriptor-set payments.binpb
  git show main:policy.yaml | idemgate check policy.yaml --against -
  idemgate check --config settings.yaml`,
		Args: requireArguments(0, 1),
		RunE: flags.run,
	}
	flags.spec.register(cmd, "also check each route and pointer against")
	flags.require.register(cmd)
	cmd.Flags().StringVar(&flags.against, "against", "", "also check that every record stored under the policies at `OLD` is still found")
	cmd.Flags().StringVar(&flags.config, "config", "", "check this settings `FILE` and its policies, instead of PATH")
	cmd.Flags().BoolVar(&flags.strict, "strict", false, "fail on warnings too")
	return cmd
}

func (f *checkFlags) run(cmd *cobra.Command, args []string) error {
	if (len(args) == 1) == (f.config != "") {
		return usageError(cmd, errors.New("give either PATH or --config"))
	}
	if err := errors.Join(rejectEmptyFlags(cmd, "against"), f.spec.validate(cmd, append(args, f.config, f.against, f.require.path)...)); err != nil {
		return err
	}
	set, err := f.load(cmd, args)
	_, invalidDocument := errors.AsType[*strict.Error](err)
	if _, invalidSettings := errors.AsType[invalidSettingsError](err); invalidDocument || invalidSettings {
		fmt.Fprintln(cmd.ErrOrStderr(), err)
		return errNegativeResult
	} else if err != nil {
		return err
	}

	printer := findingPrinter{out: cmd.ErrOrStderr()}
	for _, warning := range set.Warnings() {
		printer.printWarning(warning.Error())
	}
	if err := errors.Join(f.checkSpec(cmd, set, &printer), f.checkAgainst(cmd, set, &printer), f.require.check(cmd, set, &printer)); err != nil {
		return err
	}
	if printer.errorCount > 0 || f.strict && printer.warningCount > 0 {
		return errNegativeResult
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), "ok:", summarize(set))
	return err
}

func (f *checkFlags) load(cmd *cobra.Command, args []string) (*policy.Set, error) {
	if f.config == "" {
		return loadPolicies(cmd, args[0])
	}
	s, err := loadSettings(cmd, f.config)
	if err != nil {
		return nil, err
	}
	set, err := app.Check(s)
	if err != nil {
		return nil, invalidSettingsError{err}
	}
	return set, nil
}

func (f *checkFlags) checkSpec(cmd *cobra.Command, set *policy.Set, printer *findingPrinter) error {
	if !f.spec.isSet() {
		return nil
	}
	spec, err := f.spec.load(cmd)
	if err != nil {
		return err
	}
	findings := spec.Check(set)
	for _, err := range findings.Errors {
		printer.printError(err.Error())
	}
	for _, warning := range findings.Warnings {
		printer.printWarning(warning.Error())
	}
	for _, warning := range spec.Warnings {
		printer.printWarning(warning)
	}
	if len(findings.Unguarded) > 0 {
		printer.printWarning("no route covers " + openapi.List(findings.Unguarded))
	}
	return nil
}

func (f *checkFlags) checkAgainst(cmd *cobra.Command, set *policy.Set, printer *findingPrinter) error {
	if f.against == "" {
		return nil
	}
	old, err := loadPolicies(cmd, f.against)
	if err != nil {
		return fmt.Errorf("--against: %w", err)
	}
	for _, change := range set.BreakingChanges(old) {
		if change.Disabled {
			printer.printWarning(change.String())
		} else {
			printer.printError(change.String())
		}
	}
	return nil
}

// findingPrinter prints findings and counts them.
type findingPrinter struct {
	out                      io.Writer
	errorCount, warningCount int
}

func (printer *findingPrinter) printError(message string) {
	printer.errorCount++
	fmt.Fprintln(printer.out, message)
}

func (printer *findingPrinter) printWarning(message string) {
	printer.warningCount++
	fmt.Fprintln(printer.out, "warning:", message)
}

func summarize(set *policy.Set) string {
	modes := map[policy.Mode]int{}
	for _, route := range set.Routes() {
		modes[route.Mode]++
	}
	noun := "routes"
	if len(set.Routes()) == 1 {
		noun = "route"
	}
	return fmt.Sprintf("%d %s (%d enforce, %d observe, %d off)", len(set.Routes()), noun, modes[policy.Enforce], modes[policy.Observe], modes[policy.Off])
}

package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/policy"
)

// requireFlags are the flags of "check" for a platform's requirements.
type requireFlags struct{ path, namespace string }

func (f *requireFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.path, "require", "", "also check every IdempotencyRequirement in this `FILE`, whatever its namespaceSelector")
	cmd.Flags().StringVar(&f.namespace, "namespace", "", "with --require, apply the exemptions of this Kubernetes `NAMESPACE`")
}

func (f *requireFlags) check(cmd *cobra.Command, set *policy.Set, printer *findingPrinter) error {
	if err := rejectEmptyFlags(cmd, "require", "namespace"); err != nil {
		return err
	}
	if f.path == "" {
		if f.namespace != "" {
			return usageError(cmd, errors.New("--namespace needs --require"))
		}
		return nil
	}
	data, err := readDocument(cmd, f.path)
	if err != nil {
		return fmt.Errorf("--require: %w", err)
	}
	requirements, err := policy.ParseRequirements(displayName(f.path), data)
	if err != nil {
		return fmt.Errorf("--require: %w", err)
	}
	for _, requirement := range requirements {
		for _, violation := range requirement.Check(set, f.namespace, time.Now()) {
			message := fmt.Sprintf("requirement %s, %s", requirement.Name, violation)
			if violation.Route != nil {
				message = violation.Position.String() + ": " + message
			}
			if requirement.WarnOnly {
				printer.printWarning(message)
			} else {
				printer.printError(message)
			}
		}
	}
	return nil
}

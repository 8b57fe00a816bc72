package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/openapi"
)

func initCommand() *cobra.Command {
	var (
		flags   specFlags
		options openapi.DraftOptions
	)
	cmd := &cobra.Command{
		Use:   "init (--openapi FILE | --descriptor-set FILE)",
		Short: "Draft a policy from an OpenAPI description or a protobuf descriptor set",
		Long: `Init prints a policy in observe mode, with a route for each POST, PUT, PATCH and DELETE
operation of an OpenAPI 3 description, and for each unary gRPC method that may have side effects.
It excludes nothing from the fingerprint: fields that may differ between attempts are listed in
comments. A route that may fail or run twice once it is enforced has a comment marked REVIEW.`,
		Example: `  idemgate init --openapi openapi.yaml > policy.yaml
  idemgate init --openapi openapi.json --name payments --scope-header x-tenant-id
  idemgate init --descriptor-set payments.binpb > policy.yaml`,
		Args: requireArguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.validate(cmd); err != nil {
				return err
			}
			if !flags.isSet() {
				return usageError(cmd, errors.New("--openapi or --descriptor-set is required"))
			}
			if flags.descriptorSet != stdinPath {
				options.DescriptorSetFile = flags.descriptorSet
			}
			spec, err := flags.load(cmd)
			if err != nil {
				return err
			}
			printer := findingPrinter{out: cmd.ErrOrStderr()}
			for _, warning := range spec.Warnings {
				printer.printWarning(warning)
			}
			draft, err := spec.Draft(options)
			if err != nil {
				return err
			}
			if len(draft.RoutesToReview) > 0 {
				printer.printWarning("resolve the REVIEW comments before you enforce " + openapi.List(draft.RoutesToReview))
			}
			_, err = cmd.OutOrStdout().Write(draft.Text)
			return err
		},
	}
	flags.register(cmd, "draft routes for")
	cmd.Flags().StringVar(&options.Name, "name", "", "the policy's `NAME` (default: from the description's title)")
	cmd.Flags().StringVar(&options.ScopeHeader, "scope-header", "", "the `HEADER` that names the caller")
	return cmd
}

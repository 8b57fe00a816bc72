package record

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/store"
)

func listCommand() *cobra.Command {
	var flags commonFlags
	var selected selection
	cmd := &cobra.Command{
		Use:   "list --config FILE [ID...]",
		Short: "List records, without decrypting them",
		Long: `List prints the records that match all the given flags, unordered. It reads the whole
store, unless it is given ids, or --key with --scope.`,
		Example: `  idemgate record list --config idemgate.yaml --state unknown --holder gateway-7f9c
  idemgate record list --config idemgate.yaml --policy payments --status 5xx --since 2h --json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := selected.compile(args); err != nil {
				return usageError(cmd, err)
			}
			return flags.run(cmd, func(s *session) error {
				out := newListing(cmd, flags.json, false)
				err := selected.forEach(s, out.countScanned, func(e store.Entry) error { return out.add(e, "") })
				if err = errors.Join(err, out.close()); err == nil {
					out.printNote("%s.", formatRecordCount(out.count))
				}
				out.printScanNotes(&selected)
				return err
			})
		},
	}
	flags.register(cmd)
	selected.register(cmd)
	return cmd
}

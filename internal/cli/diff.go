package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

func diffCommand() *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "diff METHOD TARGET FILE FILE",
		Short: "Report whether two bodies have the same fingerprint",
		Long: `Diff reports what the filter would do if one key came with both bodies. It exits with 0 if
they have the same fingerprint, so that the second is a retry. Otherwise it lists the fields that
differ, as the filter's 422 would, and exits with 1.`,
		Example: `  idemgate diff POST /v1/payments first.json retry.json
  idemgate diff --policy policy.yaml --candidate POST /v1/payments first.json retry.json`,
		Args: requireArguments(4, 4),
		RunE: flags.diff,
	}
	flags.register(cmd)
	return cmd
}

type difference struct {
	Same         bool      `json:"same"`
	Fingerprints [2]string `json:"fingerprints"`
	Changed      []string  `json:"changed"`
	mapReference
}

func (f *requestFlags) diff(cmd *cobra.Command, args []string) error {
	r, err := f.resolve(cmd, args)
	if err != nil {
		return err
	}
	first, err := r.canonicalize(cmd, args[2])
	if err != nil {
		return err
	}
	defer first.Release()
	second, err := r.canonicalize(cmd, args[3])
	if err != nil {
		return err
	}
	defer second.Release()

	d := difference{
		Same:         first.Fingerprint() == second.Fingerprint(),
		Fingerprints: [2]string{first.Fingerprint().String(), second.Fingerprint().String()},
		Changed:      []string{},
		mapReference: r.mapReference(),
	}
	if !d.Same {
		d.Changed = append(d.Changed, second.Changed(first.AppendFields(nil))...)
	}
	if f.json {
		err = printJSON(cmd.OutOrStdout(), d)
	} else {
		_, err = fmt.Fprint(cmd.OutOrStdout(), d.text())
	}
	if err == nil && !d.Same {
		return errNegativeResult
	}
	return err
}

func (d difference) text() string {
	if d.Same {
		return "same intent: " + d.Fingerprints[0] + "\n"
	}
	var text strings.Builder
	text.WriteString("different intents\n")
	for _, field := range d.Changed {
		text.WriteString("  " + field + "\n")
	}
	return text.String()
}

package record

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// maxSettlementBytes limits --by and --reason, which are stored in each record.
const maxSettlementBytes = 256

type resolution struct {
	commonFlags
	recordName
	status               int
	headers              []string
	body, from           string
	by, reason           string
	executed, yes, force bool
}

func resolveCommand() *cobra.Command {
	var r resolution
	cmd := &cobra.Command{
		Use:   "resolve --config FILE (--key KEY [--scope VALUE]... --status STATUS | --executed ID... | --from FILE [--yes])",
		Short: "Settle unknown records, according to the service's own records",
		Long: `With --key and --status, resolve stores the response that retries get, and prints the updated record.
The body is JSON unless -H sets another Content-Type.

With --executed, it needs only record ids. Retries then get 409 ResponseNotStored, and never run.

With --from, it reads one JSON object per line, and changes nothing without --yes:

  {"id": "ID", "outcome": "executed"}
  {"id": "ID", "outcome": "not_executed"}
  {"key": "KEY", "scope": "acct_1", "outcome": "executed", "status": 201, "body": {"id": "pay_1"}}`,
		Example: `  idemgate record resolve --config idemgate.yaml --policy payments --route create-payment \
    --key KEY --scope acct_1 --status 201 -H 'Location: /v1/payments/pay_1' --body payment.json
  idemgate record resolve --config idemgate.yaml --executed ID --reason 'ticket 4417'
  idemgate record resolve --config idemgate.yaml --from outcomes.jsonl --yes`,
		RunE: func(cmd *cobra.Command, args []string) error {
			action, err := r.selectAction(cmd, args)
			if err != nil {
				return usageError(cmd, err)
			}
			return r.run(cmd, action)
		},
	}
	r.commonFlags.register(cmd)
	r.recordName.register(cmd)
	flags := cmd.Flags()
	flags.IntVar(&r.status, "status", 0, "the response's `STATUS`")
	flags.StringArrayVarP(&r.headers, "header", "H", nil, "a `HEADER` of the response, as 'Name: value'; may be repeated")
	flags.StringVar(&r.body, "body", "", "the `FILE` that contains the response body, or - for standard input")
	flags.BoolVar(&r.executed, "executed", false, "mark the records as executed, without a response")
	flags.StringVar(&r.from, "from", "", "a `FILE` of JSON lines with each record's outcome, or - for standard input")
	flags.BoolVar(&r.yes, "yes", false, "with --from: change the records, rather than list the changes")
	flags.StringVar(&r.by, "by", "", "the `NAME` of who settles the records (default USER@HOST)")
	flags.StringVar(&r.reason, "reason", "", "why, as `TEXT` that is stored unencrypted, such as a ticket number")
	registerForce(cmd, &r.force)
	return cmd
}

// selectAction validates the flags, and returns the form of the command that they select.
func (r *resolution) selectAction(cmd *cobra.Command, args []string) (func(*session) error, error) {
	if len(r.by) > maxSettlementBytes || len(r.reason) > maxSettlementBytes {
		return nil, fmt.Errorf("--by and --reason are limited to %d bytes each", maxSettlementBytes)
	}
	r.by = cmp.Or(r.by, getOperatorName())
	if len(args) > 0 && (!r.executed || r.key != "") {
		return nil, errors.New("unexpected argument: record ids go with --executed, and without --key")
	}
	if cmd.Flags().Changed("from") {
		return func(s *session) error { return r.settleFile(cmd, s) },
			rejectFlags(cmd, "--from takes no --%s", "key", "scope", "status", "header", "body", "executed")
	}
	if err := rejectFlags(cmd, "--%s needs --from", "yes", "force"); err != nil {
		return nil, err
	}
	if r.executed {
		instructions, err := r.parseExecutedIDs(args)
		return func(s *session) error { return r.markExecuted(cmd, s, instructions) },
			cmp.Or(rejectFlags(cmd, "--executed takes no --%s", "status", "header", "body"), err)
	}
	if r.status == 0 {
		return nil, errors.New("--status is required, unless --executed or --from is given")
	}
	response, err := parseResponseHead(r.status, r.headers, r.body != "")
	if err == nil && r.key == "" {
		err = errKeyRequired
	}
	return func(s *session) error { return r.resolve(cmd, s, response) }, err
}

// rejectFlags returns an error in format for the first of names that is set.
func rejectFlags(cmd *cobra.Command, format string, names ...string) error {
	for _, name := range names {
		if cmd.Flags().Changed(name) {
			return fmt.Errorf(format, name)
		}
	}
	return nil
}

func getOperatorName() string {
	name := fmt.Sprint("uid ", os.Getuid())
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // The user's name alone is still useful.
	return name + "@" + host
}

func (r *resolution) newSettlement(reason string) store.Settlement {
	return store.Settlement{By: r.by, Reason: cmp.Or(reason, r.reason), At: time.Now()}
}

func (r *resolution) parseExecutedIDs(args []string) (instructions []instruction, err error) {
	if len(args) == 0 && r.key == "" {
		return nil, errors.New("--executed needs record ids, or --key")
	}
	ids, err := parseIDs(args)
	for _, id := range ids {
		instructions = append(instructions, instruction{identity: store.Identity{ID: id}, executed: true})
	}
	return instructions, err
}

func (r *resolution) markExecuted(cmd *cobra.Command, s *session, instructions []instruction) error {
	if r.key != "" {
		c, err := r.findUnique(s)
		if err != nil {
			return err
		}
		instructions = append(instructions, instruction{identity: c.Identity, executed: true})
	}
	r.yes = true
	return r.settleAll(cmd, s, instructions)
}

func (r *resolution) resolve(cmd *cobra.Command, s *session, response httpmsg.Response) error {
	c, err := r.findUnique(s)
	if err != nil {
		return err
	}
	if response.Body, err = r.readBody(cmd, c.route.MaxResponseBytes); err != nil {
		return err
	}
	// Reading first distinguishes a failed read from a write that may have been applied.
	record, err := s.store.Show(s.ctx, c.Identity)
	if err == nil && !record.IsResolvable() {
		return negativeResult{fmt.Errorf("record %s is %s; only an unknown one can be resolved", c.ID, record.State)}
	} else if err == nil {
		if err = s.store.Resolve(s.ctx, c.Identity, response, r.newSettlement("")); err != nil && !isStateError(err) {
			err = annotateWriteError(err)
		}
	}
	switch {
	case errors.Is(err, store.ErrNoRecord):
		return c.notFoundError(s)
	case isStateError(err):
		return negativeResult{fmt.Errorf("record %s: %w", c.ID, err)}
	case err != nil:
		return fmt.Errorf("record %s: %w", c.ID, err)
	}
	return show(s, c, cmd.OutOrStdout(), r.json)
}

func (r *resolution) readBody(cmd *cobra.Command, limit int) ([]byte, error) {
	if r.body == "" {
		return nil, nil
	}
	body, err := readInput(cmd, r.body, limit)
	if len(body) > limit {
		return nil, fmt.Errorf("--body is larger than the route's maxResponseBytes (%d)", limit)
	}
	return body, err
}

// readInput reads at most limit+1 bytes of the file at path, or of standard input if path is "-".
func readInput(cmd *cobra.Command, path string, limit int) ([]byte, error) {
	source := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	return io.ReadAll(io.LimitReader(source, int64(limit)+1))
}

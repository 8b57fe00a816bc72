package record

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/cli/output"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

func showCommand() *cobra.Command {
	var flags commonFlags
	var named recordName
	cmd := &cobra.Command{
		Use:     "show --config FILE --policy NAME --route NAME --key KEY [--scope VALUE]...",
		Short:   "Decrypt one record, and print it with its response",
		Long:    "Show needs the key and the scope, because the record is encrypted with them.",
		Example: "  idemgate record show --config idemgate.yaml --policy payments --route create-payment --key KEY --scope acct_1",
		Args:    rejectArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if named.key == "" {
				return usageError(cmd, errKeyRequired)
			}
			return flags.run(cmd, func(s *session) error {
				c, err := named.findUnique(s)
				if err != nil {
					return err
				}
				return show(s, c, cmd.OutOrStdout(), flags.json)
			})
		},
	}
	flags.register(cmd)
	named.register(cmd)
	return cmd
}

func rejectArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageError(cmd, errors.New("unexpected argument: a record is decrypted with --key and --scope, not with its id"))
	}
	return nil
}

func show(s *session, c candidate, w io.Writer, asJSON bool) error {
	record, err := s.store.Show(s.ctx, c.Identity)
	if errors.Is(err, store.ErrNoRecord) {
		return c.notFoundError(s)
	} else if err != nil {
		return fmt.Errorf("record %s: %w", c.ID, err)
	}
	view := newRecordView(record)
	if asJSON {
		return output.WriteJSON(w, view)
	}
	_, err = w.Write(view.text())
	return err
}

type recordView struct {
	entryView
	Fingerprint  string        `json:"fingerprint"`
	Version      string        `json:"version"`
	TraceID      string        `json:"trace_id,omitempty"`
	ResponseLost bool          `json:"response_not_stored,omitempty"`
	Response     *responseView `json:"response,omitempty"`
}

type responseView struct {
	Headers [][2]string `json:"headers"`
	// Body is set if the bytes are UTF-8, otherwise Base64 is.
	Body     *string     `json:"body,omitempty"`
	Base64   []byte      `json:"body_base64,omitempty"`
	Trailers [][2]string `json:"trailers,omitempty"`
}

func newRecordView(r *store.Record) *recordView {
	view := &recordView{entryView: newEntryView(&r.Entry), Fingerprint: r.Fingerprint.String(), Version: r.Version, ResponseLost: r.ResponseLost}
	if r.Span != (store.Span{}) {
		view.TraceID = hex.EncodeToString(r.Span.TraceID[:])
	}
	if r.State == store.Finished && !r.ResponseLost {
		view.Response = &responseView{Headers: toPairs(r.Response.Headers), Trailers: toPairs(r.Response.Trailers)}
		if utf8.Valid(r.Response.Body) {
			view.Response.Body = new(string(r.Response.Body))
		} else {
			view.Response.Base64 = r.Response.Body
		}
	}
	return view
}

func toPairs(fields httpmsg.Headers) [][2]string {
	list := make([][2]string, len(fields))
	for i, field := range fields {
		list[i] = [2]string{field.Name, field.Value}
	}
	return list
}

func (v *recordView) text() []byte {
	var out bytes.Buffer
	for _, line := range [][2]string{
		{"id", v.ID}, {"state", v.State}, {"status", v.statusText("")}, {"namespace", v.Namespace}, {"policy", v.Policy}, {"route", v.Route},
		{"holder", v.Holder}, {"claimed", v.ClaimedAt}, {"expires in", v.remainingText()}, {"key hash", v.KeyHash},
		{"fingerprint", v.Fingerprint}, {"version", v.Version}, {"trace", v.TraceID},
		{"may run until", v.MayRunUntil}, {"lookups", v.formatLookups()}, {"settled by", v.SettledBy}, {"settled at", v.SettledAt}, {"reason", v.Reason},
	} {
		if line[1] != "" {
			fmt.Fprintf(&out, "%-13s %s\n", line[0], output.EscapeText(line[1]))
		}
	}
	if v.MarkedExecuted {
		out.WriteString("\nThe record was marked as executed, and has no response. record resolve can add one.\n")
	} else if v.ResponseLost {
		out.WriteString("\nThe response was truncated or too large, and is not stored.\n")
	}
	if v.Response == nil {
		return out.Bytes()
	}
	writeFields(&out, v.Response.Headers)
	if v.Response.Body == nil {
		fmt.Fprintf(&out, "\n(%d bytes that are not text; --json gives them in base64)\n", len(v.Response.Base64))
	} else if *v.Response.Body != "" {
		out.WriteByte('\n')
		for line := range strings.Lines(*v.Response.Body) {
			fmt.Fprintln(&out, output.EscapeText(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")))
		}
	}
	writeFields(&out, v.Response.Trailers)
	return out.Bytes()
}

func (v *recordView) formatLookups() string {
	if v.LookupCount == 0 {
		return ""
	}
	return strconv.Itoa(v.LookupCount)
}

func writeFields(out *bytes.Buffer, fields [][2]string) {
	if len(fields) > 0 {
		out.WriteByte('\n')
	}
	for _, field := range fields {
		fmt.Fprintf(out, "%s: %s\n", output.EscapeText(field[0]), output.EscapeText(field[1]))
	}
}

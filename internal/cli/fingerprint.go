package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/store"
)

func fingerprintCommand() *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "fingerprint METHOD TARGET [BODY_FILE]",
		Short: "Print the fingerprint of a request",
		Long: `Fingerprint prints what the filter computes for a request. TARGET is a path or a URL.
The body is JSON unless -H gives another Content-Type, and empty if there is no BODY_FILE.
For a gRPC method, that JSON is converted to the message that a client would send.
With --json it also prints the canonical text that was hashed.

Without --config it prints the plain fingerprint, as in Idempotency-Fingerprint and a 422.
With --config it prints the keyed hash that spans and logs show, on one line for each secret.`,
		Example: `  idemgate fingerprint POST /v1/payments body.json
  idemgate fingerprint --config idemgate.yaml POST /v1/payments body.json
  echo '{"amount": 1200}' | idemgate fingerprint --policy policy.yaml --json POST /v1/payments -
  idemgate fingerprint -H 'Content-Type: application/x-www-form-urlencoded' POST /v1/charges form.txt
  idemgate fingerprint --descriptor-set payments.binpb POST /shop.v1.Payments/CreatePayment message.json`,
		Args: requireArguments(2, 3),
		RunE: flags.fingerprint,
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.config, "config", "", "print keyed hashes, using the secrets and the policies of this settings `FILE`")
	cmd.AddCommand(newHashCommand(&cobra.Command{
		Use:   "hash --config FILE FINGERPRINT",
		Short: "Print the hash under which a plain fingerprint appears in spans and logs",
		Long: `Hash converts a plain fingerprint, from Idempotency-Fingerprint or a 422, to its
idempotency.fingerprint, on one line for each secret in store.secretsFile.`,
		Example: "  idemgate fingerprint hash --config idemgate.yaml ce2f5c010bd173192468b4f656577baae2bbb242ac30d8fb58f3035477645c1d",
	}, parseFingerprint, (*store.Secret).HashFingerprint))
	return cmd
}

func parseFingerprint(text string) (canon.Fingerprint, error) {
	hash, err := store.ParseHash(text)
	return canon.Fingerprint(hash), err
}

func (f *requestFlags) fingerprint(cmd *cobra.Command, args []string) error {
	if err := rejectEmptyFlags(cmd, "config"); err != nil {
		return err
	}
	r, err := f.resolve(cmd, args)
	if err != nil {
		return err
	}
	path := ""
	if len(args) == 3 {
		path = args[2]
	}
	form, err := r.canonicalize(cmd, path)
	if err != nil {
		return err
	}
	defer form.Release()
	hashes := hashWithEach(r.secrets, (*store.Secret).HashFingerprint, form.Fingerprint())
	switch {
	case !f.json && f.config != "":
		return printLines(cmd.OutOrStdout(), hashes)
	case !f.json:
		_, err = fmt.Fprintln(cmd.OutOrStdout(), form.Fingerprint())
		return err
	}
	result := struct {
		Fingerprint string   `json:"fingerprint"`
		Hashes      []string `json:"hashes,omitempty"`
		Canonical   string   `json:"canonical"`
		// CanonicalBase64 is set if the canonical form is not UTF-8, which a JSON string requires.
		CanonicalBase64 []byte `json:"canonicalBase64,omitempty"`
		mapReference
	}{Fingerprint: form.Fingerprint().String(), Hashes: hashes, Canonical: string(form.Bytes()), mapReference: r.mapReference()}
	if !utf8.Valid(form.Bytes()) {
		result.CanonicalBase64 = form.Bytes()
	}
	return printJSON(cmd.OutOrStdout(), result)
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

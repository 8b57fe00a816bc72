package store_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/store"
)

func TestSecretsFileEncodings(t *testing.T) {
	b := newBackend(t)
	newReplica(t, b, withSecrets(t, oldSecret)).saveResponse("key-1", created)
	for _, text := range []string{
		oldSecret + "\n", oldSecret + "\r\n", "\ufeff" + oldSecret, "\n\n \t" + oldSecret + " \n\n", "\ufeff" + newSecret + "\r\n" + oldSecret + "\r\n",
	} {
		if _, err := newReplica(t, b, withSecrets(t, text)).showRecord("key-1"); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestSecretsFileErrors(t *testing.T) {
	for text, expected := range map[string]string{
		" \n":                              "it has 0 secrets",
		strings.Repeat(oldSecret+"\n", 17): "it has 17 secrets",
		oldSecret + "\n\nthe-short-one":    "line 3 has under 16 characters",
		oldSecret + "\r" + newSecret:       "line 1 has a carriage return",
		"\xff\xfet\x00h\x00e\x00":          "not UTF-8",
		"t\x00h\x00e\x00" + oldSecret:      "not UTF-8",
	} {
		options := withSecrets(t, text)
		_, newErr := store.New(nil, options)
		for _, err := range []error{newErr, checkSecrets(options.SecretsFile)} {
			if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "the-") {
				t.Errorf("%q returned %v, expected %q and no secret", text, err, expected)
			}
		}
	}
	if err := checkSecrets(filepath.Join(t.TempDir(), "absent")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file returned %v", err)
	}
}

// reloadDelay is long enough for a changed file to be loaded.
const reloadDelay = 5 * time.Second

func TestRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, options := newBackend(t), withSecrets(t, oldSecret)
		withoutSecret, stale, f := newReplica(t, b, store.Options{}), newReplica(t, b, withSecrets(t, oldSecret)), newReplica(t, b, options)
		replaceSecrets := func(text string) {
			writeSecrets(t, options.SecretsFile, text)
			time.Sleep(reloadDelay)
		}
		expectClaimError := func(f replica, key string, expected error) {
			t.Helper()
			if listener := f.tryClaim(key, plainIntent); !errors.Is(listener.Err, expected) || listener.Claim != nil {
				t.Errorf("%s: got %+v, expected error %v", key, listener.ClaimResult, expected)
			}
		}
		withoutSecret.saveResponse("none", created)
		f.saveResponse("old", created)
		expectClaimError(withoutSecret, "old", store.ErrUnreadable)

		replaceSecrets(oldSecret + "\n" + newSecret)
		f.saveResponse("still-old", created)
		expectClaimError(stale, "still-old", nil)
		running := f.acquireClaim("running", plainIntent)

		replaceSecrets(newSecret + "\n" + oldSecret)
		f.saveResponse("new", created)
		running.finishAndWait(created)
		expectClaimError(stale, "new", store.ErrUnreadable)
		expectClaimError(f, "old", nil)
		expectClaimError(f, "running", nil)

		replaceSecrets(newSecret)
		expectClaimError(f, "old", store.ErrUnreadable)
		expectClaimError(f, "new", nil)
		expectClaimError(f, "none", nil)
		if count := f.log.count("secrets reloaded"); count != 3 {
			t.Errorf("%d reloads were logged", count)
		}
	})
}

func TestInvalidSecretsFileKeepsPreviousSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, options := newBackend(t), withSecrets(t, oldSecret)
		f, other := newReplica(t, b, options), newReplica(t, b, withSecrets(t, oldSecret))
		time.Sleep(reloadDelay + time.Second/2)

		// One poll sees half a line.
		writeSecrets(t, options.SecretsFile, newSecret[:20])
		time.Sleep(time.Second)
		f.saveResponse("half-written", created)

		writeSecrets(t, options.SecretsFile, "")
		time.Sleep(reloadDelay)
		f.saveResponse("emptied", created)

		for _, key := range []string{"half-written", "emptied"} {
			if _, err := other.showRecord(key); err != nil {
				t.Errorf("%s: %v", key, err)
			}
		}
		if count := f.log.count("keeping the last good secrets"); count != 1 {
			t.Errorf("the error was logged %d times", count)
		}
	})
}

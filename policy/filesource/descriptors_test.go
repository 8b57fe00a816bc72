package filesource

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/policy/internal/policytest"
)

func TestDescriptorSetFileIsReloaded(t *testing.T) {
	dir, now, watcher := t.TempDir(), time.Now(), &Watcher{}
	descriptorPath := filepath.Join(dir, "shop.binpb")
	text := policytest.WithRoutes("POST /shop.Payments/Create") + "\ndescriptorSetFile: shop.binpb\n"
	testutil.Must(t, os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte(text), 0o600))
	testutil.Must(t, os.WriteFile(descriptorPath, policytest.DescriptorSet("first"), 0o600))
	r, err := newReloader(watcher, dir, slog.New(slog.DiscardHandler), now)
	testutil.Must(t, err)

	for _, step := range []struct {
		data          []byte
		expectedField string
		isValid       bool
	}{
		{policytest.DescriptorSet("second"), "second", true},
		{policytest.DescriptorSet("third")[:20], "second", false},
		{nil, "second", false},
		{policytest.DescriptorSet("third"), "third", true},
	} {
		if step.data == nil {
			testutil.Must(t, os.Remove(descriptorPath))
		} else {
			testutil.Must(t, os.WriteFile(descriptorPath, step.data, 0o600))
		}
		for range 2 {
			now = now.Add(debounceInterval)
			r.poll(now)
		}
		field := watcher.Current().Routes()[0].RPC.Input().Fields().Get(0).Name()
		if string(field) != step.expectedField || (watcher.Err() == nil) != step.isValid {
			t.Errorf("got the field %s and the error %v, expected %s", field, watcher.Err(), step.expectedField)
		}
	}
}

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// compareSettings fails if an upgrade would make the live records unreachable.
// The file at livePath does not exist on a first install.
func compareSettings(livePath, namespace, storeURL string) error {
	data, err := os.ReadFile(livePath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var live struct {
		Namespace string
		Store     struct{ URL string }
	}
	if err := json.Unmarshal(data, &live); err != nil {
		return fmt.Errorf("%s: %w", livePath, err)
	}
	const format = "%s changes from %q to %q, so a retry of an earlier request would run again; " +
		"keep the old value, or set check.allowForgettingKeys=true for this upgrade"
	switch {
	case live.Namespace != namespace:
		return fmt.Errorf(format, "namespace", live.Namespace, namespace)
	case live.Store.URL != storeURL && live.Store.URL != "memory://":
		return fmt.Errorf(format, "store.url", live.Store.URL, storeURL)
	}
	return nil
}

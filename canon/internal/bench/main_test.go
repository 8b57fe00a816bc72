package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestReportCoversEveryFile(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"long-number.json": "\uFEFF" + `{"id":9007199254740993,"b":{"c":"x"},"a":true}`,
		"list.json":        `[1]`,
		"notes.txt":        "not JSON",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var out strings.Builder
	if err := run(&out, []string{dir}, 1); err != nil {
		t.Fatal(err)
	}
	expected := regexp.MustCompile(`(?s)left out notes.txt.*list.json.*long-number.json.*\nwhole \d+\.\dx include \d+\.\dx\n$`)
	if !expected.MatchString(out.String()) {
		t.Errorf("got:\n%s", &out)
	}
}

package page

import (
	"os"
	"path/filepath"
	"testing"
)

func TestRefreshReplacesOnlyItsSection(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(path, []byte("before\n<!-- a -->\nold\n<!-- /a -->\nafter\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if err := Refresh(path, "a", Table([][]string{{"µs", "Keys"}, {"1", Number(100000)}})); err != nil {
			t.Fatal(err)
		}
	}
	if err := Refresh(path, "b", "text"); err == nil {
		t.Error("a missing section was accepted")
	}
	const expected = "before\n<!-- a -->\n\n| µs  | Keys    |\n|-----|---------|\n| 1   | 100,000 |\n\n<!-- /a -->\nafter\n"
	if got, _ := os.ReadFile(path); string(got) != expected {
		t.Errorf("got\n%s", got)
	}
}

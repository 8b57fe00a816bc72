package httpmsg

import (
	"slices"
	"testing"
)

var list = Headers{{"a", " x ,\t, y"}, {"empty", ""}, {"a", "z;q=1"}}

func TestFind(t *testing.T) {
	for name, want := range map[string]struct {
		value string
		count int
	}{"a": {" x ,\t, y", 2}, "empty": {"", 1}, "absent": {"", 0}} {
		if value, count := list.Find(name); value != want.value || count != want.count || list.Get(name) != want.value {
			t.Errorf("%s: Find gave %q, %d and Get %q", name, value, count, list.Get(name))
		}
	}
}

func TestTokens(t *testing.T) {
	if got := slices.Collect(list.Tokens("a")); !slices.Equal(got, []string{"x", "y", "z;q=1"}) {
		t.Errorf("got %q", got)
	}
	calls := 0
	list.Tokens("a")(func(string) bool {
		calls++
		return false
	})
	if calls != 1 {
		t.Errorf("told to stop, it made %d calls", calls)
	}
}

func TestSize(t *testing.T) {
	if got := (Headers{{"ab", "c"}, {"d", ""}}).Size(); got != 4 {
		t.Errorf("got %d", got)
	}
}

package guard

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
)

func logTo(text *strings.Builder) *slog.Logger { return slog.New(slog.NewTextHandler(text, nil)) }

func TestGoLogsAPanicButNotItsData(t *testing.T) {
	var none []int
	for want, work := range map[string]func(){
		"cause=string":              func() { panic("card 4242") },
		"cause=*errors.errorString": func() { panic(errors.New("card 4242")) },
		"index out of range":        func() { none[0]++ },
	} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			Go(logTo(&log), work)
			synctest.Wait()
			if text := log.String(); !strings.Contains(text, want) || !strings.Contains(text, "guard_test.go") || strings.Contains(text, "card") {
				t.Errorf("want %q and a stack, got %s", want, text)
			}
		})
	}
}

func TestRecoverCleansUpOnlyAfterAPanic(t *testing.T) {
	var log strings.Builder
	cleanUps := 0
	run := func(work func()) {
		defer Recover(logTo(&log), func() {
			cleanUps++
			panic("again")
		})
		work()
	}
	if run(func() {}); cleanUps != 0 || log.Len() != 0 {
		t.Errorf("with no panic: %d clean-ups, log %q", cleanUps, log.String())
	}
	if run(func() { panic("first") }); cleanUps != 1 || strings.Count(log.String(), "recovered from a panic") != 2 {
		t.Errorf("%d clean-ups, log %q", cleanUps, log.String())
	}
}

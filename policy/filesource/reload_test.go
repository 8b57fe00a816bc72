package filesource

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/policy/internal/policytest"
)

const twoRoutes = policytest.Header + `defaults:
  scope: shared
routes:
  a:
    match: POST /a
  b:
    match: POST /b
    key: required
`

// fixture drives a reloader with a fake clock.
type fixture struct {
	*testing.T
	*reloader
	now  time.Time
	logs bytes.Buffer
}

func newFixture(t *testing.T, path string) *fixture {
	r := &fixture{T: t, now: time.Unix(0, 0)}
	var err error
	r.reloader, err = newReloader(&Watcher{}, path, slog.New(slog.NewTextHandler(&r.logs, nil)), r.now)
	testutil.Must(t, err)
	return r
}

func newFileFixture(t *testing.T) *fixture {
	path := filepath.Join(t.TempDir(), "p.yaml")
	writeFile(t, path, twoRoutes)
	return newFixture(t, path)
}

// advance polls for d, and reports whether the set was replaced.
func (r *fixture) advance(d time.Duration) bool {
	before := r.watcher.Current()
	for end := r.now.Add(d); r.now.Before(end); {
		r.now = r.now.Add(pollInterval)
		r.poll(r.now)
	}
	return r.watcher.Current() != before
}

func (r *fixture) expectReloadWithin(d time.Duration) {
	r.Helper()
	if !r.advance(d) || r.watcher.Err() != nil {
		r.Fatalf("no reload within %v: %v\n%s", d, r.watcher.Err(), &r.logs)
	}
}

func (r *fixture) expectNoReloadFor(d time.Duration) {
	r.Helper()
	if r.advance(d) {
		r.Fatalf("reloaded within %v\n%s", d, &r.logs)
	}
}

func (r *fixture) expectRejection(reason string) {
	r.Helper()
	r.logs.Reset()
	r.expectNoReloadFor(20 * time.Second)
	if !strings.Contains(fmt.Sprint(r.watcher.Err()), reason) || strings.Count(r.logs.String(), "\n") != 1 || !strings.Contains(r.logs.String(), reason) {
		r.Fatalf("expected %q as the error and in one log line; got %v\n%s", reason, r.watcher.Err(), &r.logs)
	}
}

func replaceFile(t *testing.T, path, text string) {
	t.Helper()
	writeFile(t, path+".tmp", text)
	if err := os.Rename(path+".tmp", path); err != nil {
		t.Fatal(err)
	}
}

func TestEditIsLoadedAfterDebounce(t *testing.T) {
	r := newFileFixture(t)
	r.expectNoReloadFor(10 * time.Second)
	// The size and the modification time stay the same.
	info, err := os.Stat(r.path)
	testutil.Must(t, err)
	writeFile(t, r.path, strings.Replace(twoRoutes, "required", "optional", 1))
	if err := os.Chtimes(r.path, info.ModTime(), info.ModTime()); err != nil {
		t.Fatal(err)
	}
	r.expectReloadWithin(1200 * time.Millisecond)
	if r.watcher.Current().Route("p", "b").KeyRequired || !r.watcher.LoadedAt().Equal(r.now) {
		t.Error("the edit is not active")
	}
}

func TestInvalidPolicyKeepsTheLastValidSet(t *testing.T) {
	r := newFileFixture(t)
	writeFile(t, r.path, twoRoutes+"    lease: soon\n")
	r.expectRejection("p.yaml:11: routes.b.lease")
	writeFile(t, r.path, "")
	r.expectRejection("holds no policy")
	if err := os.Remove(r.path); err != nil {
		t.Fatal(err)
	}
	r.expectRejection("no such file")
	if err := syscall.Mkfifo(r.path, 0o600); err != nil {
		t.Fatal(err)
	}
	r.expectRejection("not a regular file")

	replaceFile(t, r.path, twoRoutes)
	if r.expectNoReloadFor(2 * time.Second); r.watcher.Err() != nil {
		t.Errorf("the error outlives its cause: %v", r.watcher.Err())
	}
}

func TestWriterThatStallsAtAnyByte(t *testing.T) {
	// The second version is a typical edit: most of its prefixes are not prefixes of the loaded file.
	for _, next := range []string{twoRoutes + "    wait: 1s\n", "# new\n" + twoRoutes} {
		r := newFileFixture(t)
		for size := range len(next) - 1 {
			writeFile(t, r.path, next[:size])
			if !r.advance(4 * deletionDebounceInterval) {
				continue
			}
			// A prefix that ends with a newline and keeps every route is indistinguishable from an edit.
			if set := r.watcher.Current(); next[size-1] != '\n' || set.Route("p", "b") == nil {
				t.Fatalf("loaded %q", next[:size])
			}
			r = newFileFixture(t)
		}
	}
}

func TestPartialWritesAreDebounced(t *testing.T) {
	r := newFileFixture(t)
	text := ""
	for line := range strings.Lines("# new\n" + twoRoutes) {
		text += line
		writeFile(t, r.path, text)
		r.expectNoReloadFor(2 * pollInterval)
	}
	r.expectReloadWithin(pollInterval)
}

func TestTruncatedFile(t *testing.T) {
	truncated, _, _ := strings.Cut(twoRoutes, "  b:")
	for name, confirm := range map[string]func(path string){
		"end marker": func(path string) { writeFile(t, path, truncated+"...\n") },
		"rename":     func(path string) { replaceFile(t, path, truncated) },
	} {
		r := newFileFixture(t)
		writeFile(t, r.path, truncated)
		r.expectRejection("may be truncated")
		confirm(r.path)
		r.expectReloadWithin(2 * time.Second)
		if r.watcher.Current().Route("p", "b") != nil {
			t.Errorf("%s: route b is still there", name)
		}
	}
}

func TestEndOfFileRemoved(t *testing.T) {
	const long = twoRoutes + "    fingerprint:\n      include:\n      - /amount\n      - /currency\n    enforcePercent: 100\n"
	r := newFileFixture(t)
	writeFile(t, r.path, long)
	r.expectReloadWithin(2 * time.Second)
	writeFile(t, r.path, strings.TrimSuffix(long, "0\n"))
	r.expectRejection("prefix of the loaded version")
	writeFile(t, r.path, long[:strings.Index(long, "      - /currency")])
	r.expectRejection("prefix of the loaded version")
	writeFile(t, r.path, strings.TrimSuffix(long, "    enforcePercent: 100\n"))
	r.expectRejection("prefix of the loaded version")
}

func TestIdentityChangeNeedsACompleteFile(t *testing.T) {
	r := newFileFixture(t)
	changed := strings.Replace(twoRoutes, "shared", "[peer]", 1)
	writeFile(t, r.path, changed)
	r.expectRejection("forgets the live keys")
	replaceFile(t, r.path, changed)
	r.expectReloadWithin(2 * time.Second)
	if logs := r.logs.String(); !strings.Contains(logs, "level=WARN") || !strings.Contains(logs, "forgets the live keys of p/a") {
		t.Errorf("no warning:\n%s", logs)
	}
}

func TestDeletedFiles(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir+"/p.yaml", twoRoutes)
	r := newFixture(t, dir)
	writeFile(t, dir+"/q.yaml", policytest.Rename("q", policytest.WithRoutes("POST /q")))
	r.expectReloadWithin(2 * time.Second)

	if err := os.Remove(dir + "/p.yaml"); err != nil {
		t.Fatal(err)
	}
	r.expectNoReloadFor(4 * time.Second)
	r.expectReloadWithin(2 * time.Second)
	if err := os.Remove(dir + "/q.yaml"); err != nil {
		t.Fatal(err)
	}
	r.expectRejection("holds no .yaml")
}

// updateConfigMap swaps in a new version of a ConfigMap volume as the kubelet does, but leaves the visible links as they are.
func updateConfigMap(t *testing.T, dir string, version int, files map[string]string) {
	name := fmt.Sprint("..v", version)
	for file, text := range files {
		writeFile(t, filepath.Join(dir, name, file), text)
	}
	if err := errors.Join(os.Symlink(name, dir+"/..data_tmp"), os.Rename(dir+"/..data_tmp", dir+"/..data"),
		os.RemoveAll(fmt.Sprint(dir, "/..v", version-1))); err != nil {
		t.Error(err)
	}
}

func TestConfigMapSwap(t *testing.T) {
	for _, path := range []string{"", "p.yaml"} {
		dir := t.TempDir()
		updateConfigMap(t, dir, 1, map[string]string{"p.yaml": twoRoutes})
		if err := os.Symlink("..data/p.yaml", dir+"/p.yaml"); err != nil {
			t.Fatal(err)
		}
		r := newFixture(t, filepath.Join(dir, path))
		truncated, _, _ := strings.Cut(twoRoutes, "  b:")
		updateConfigMap(t, dir, 2, map[string]string{"p.yaml": truncated})
		r.expectReloadWithin(2 * time.Second)
		if path == "" {
			// The link p.yaml now dangles, and q.yaml has none yet.
			updateConfigMap(t, dir, 3, map[string]string{"q.yaml": twoRoutes})
			r.expectReloadWithin(2 * time.Second)
		}
	}
}

func TestLoadNeverMixesTwoVersionsOfAConfigMap(t *testing.T) {
	dir := t.TempDir()
	swap := func(version int) {
		settings := fmt.Sprint(", maxRequestBytes: ", version)
		updateConfigMap(t, dir, version, map[string]string{"p.yaml": policytest.WithRoutes("POST /p" + settings), "q.yaml": policytest.Rename("q", policytest.WithRoutes("POST /q"+settings))})
	}
	swap(1)
	for version := 2; version < 200; version++ {
		done := make(chan struct{})
		go func() { defer close(done); swap(version) }()
		for swapping := true; swapping; {
			select {
			case <-done:
				swapping = false
			default:
			}
			if set, err := Load(dir); err != nil || len(set.Routes()) != 2 || set.Routes()[0].MaxRequestBytes != set.Routes()[1].MaxRequestBytes {
				<-done
				t.Fatalf("loaded %v, %v", set, err)
			}
		}
	}
}

func TestWatch(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	path := filepath.Join(t.TempDir(), "p.yaml")
	writeFile(t, path, policytest.Header)
	if _, err := Watch(Origin{Path: path}, log); err == nil {
		t.Error("the first load must succeed")
	}
	writeFile(t, path, twoRoutes)
	watcher, err := Watch(Origin{Path: path}, log)
	testutil.Must(t, err)
	defer watcher.Close()
	replaceFile(t, path, policytest.WithRoutes("POST /new"))
	testutil.WaitUntil(t, "the reload", func() bool { return watcher.Current().Match("POST", "", "/new") != nil })
	watcher.Close()

	inline, err := Watch(Origin{Inline: watcher.Current()}, log)
	testutil.Must(t, err)
	if inline.Close(); inline.Current() != watcher.Current() || inline.Err() != nil {
		t.Error("an inline set is not active")
	}
}

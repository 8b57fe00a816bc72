package charts

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

func valkeyPod(t *testing.T, platform objects) *pod {
	p := newPod(t, getPodTemplate(t, platform.find(t, "StatefulSet", "")))
	p.Spec.Volumes = append(p.Spec.Volumes, volume{Name: "data"})
	p.edits = []string{"\nappendonly", "\nbind 127.0.0.1\nappendonly"}
	return p
}

func startValkey(t *testing.T, p *pod, platform objects) *testserver.Process {
	c := p.Spec.Containers[0]
	process := testserver.Run(t, p.command(c, platform))
	process.WaitUntilReady("the startup probe", func() error { return p.exec(c, c.StartupProbe.Exec.Command).Run() })
	return process
}

func TestBundledValkeyHasTheDocumentedACL(t *testing.T) {
	t.Parallel()
	rule := regexp.MustCompile(`(?m)^user \S+ on \S+ (~.*)$`)
	documented := rule.FindStringSubmatch(harness.ReadFile(t, filepath.Join(testutil.Root(), "docs", "stores.md")))
	rendered := rule.FindStringSubmatch(render(t, platformChart).find(t, "ConfigMap", "-valkey").Data["start.sh"])
	if documented == nil || rendered == nil || documented[1] != rendered[1] {
		t.Errorf("docs/stores.md has %q, but the chart has %q", documented, rendered)
	}
}

func TestBundledValkey(t *testing.T) {
	t.Parallel()
	listen := getPort(testserver.FreeAddr(t))
	platform := render(t, platformChart, "--set=valkey.maxMemory=8Mi,valkey.port="+listen)
	p := valkeyPod(t, platform)
	server := startValkey(t, p, platform)
	expect := func(password, command, expected string) {
		t.Helper()
		cli := p.exec(p.Spec.Containers[0], []string{"sh", "-c", "valkey-cli -p " + listen + " " + command})
		if password != "" {
			cli.Env = append(cli.Env, "REDISCLI_AUTH="+password)
		}
		if got, _ := cli.CombinedOutput(); !strings.Contains(string(got), expected) {
			t.Fatalf("%s: got %s, expected %s", command, got, expected)
		}
	}

	expect("", "get idemgate:record", "NOAUTH")
	expect("wrong", "get idemgate:record", "WRONGPASS")
	expect(password, "set idemgate:record kept ex 3600", "OK")
	for _, command := range []string{"flushall", "config set appendonly no", "shutdown", "acl list", "keys idemgate:x", "monitor", "get other"} {
		expect(password, command, "NOPERM")
	}
	if !strings.Contains(platform.find(t, "ConfigMap", "-valkey").Data["valkey.conf"], "appendfsync always") {
		t.Error("writes are not synced")
	}

	server.Kill()
	server = startValkey(t, p, platform)
	expect(password, "get idemgate:record", "kept")

	testutil.WaitUntil(t, "Valkey to reject a write", func() bool {
		cli := p.exec(p.Spec.Containers[0], []string{"sh", "-c", "valkey-cli -p " + listen + " -x set idemgate:" + rand.Text()})
		cli.Env, cli.Stdin = append(cli.Env, "REDISCLI_AUTH="+password), strings.NewReader(strings.Repeat("x", 512<<10))
		output, _ := cli.CombinedOutput()
		return strings.Contains(string(output), "OOM")
	})
	expect(password, "get idemgate:record", "kept")
	if strings.Contains(server.Output(), password) {
		t.Error("the log shows the password")
	}

	server.Kill()
	testutil.Must(t, os.WriteFile(filepath.Join(p.volumeDir("secret"), "password"), []byte("\n"), 0o644))
	open := testserver.Run(t, p.exec(p.Spec.Containers[0], p.Spec.Containers[0].Command))
	if err := open.Err(); err == nil || !strings.Contains(open.Output(), "password is empty") {
		t.Errorf("with an empty password: %v\n%s", err, open.Output())
	}
}

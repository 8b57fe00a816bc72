package testserver

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
)

// Process is a child process that is killed during test cleanup, or when the test process exits.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
	err    error
}

// Run starts cmd. Output that cmd does not direct elsewhere is kept, and shown if the test fails.
func Run(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	testutil.Must(t, err)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL

	p := &Process{t: t, cmd: cmd, log: log.Name(), exited: make(chan struct{})}
	started := make(chan error)
	go p.supervise(started)
	testutil.Must(t, <-started)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("output of %s:\n%s", p, truncateOutput(p.Output()))
		}
	})
	return p
}

func (p *Process) supervise(started chan<- error) {
	// Pdeathsig is sent when the starting thread exits, so that thread must outlive the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := p.cmd.Start()
	started <- err
	if err == nil {
		p.err = p.cmd.Wait()
		close(p.exited)
	}
}

func (p *Process) String() string { return fmt.Sprintf("%s[%d]", filepath.Base(p.cmd.Path), p.Pid()) }

// Pid returns the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Exited is closed once the process has exited.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Err waits for the process to exit and returns the result of Cmd.Wait.
func (p *Process) Err() error {
	<-p.exited
	return p.err
}

// Output returns description the process has written so far.
func (p *Process) Output() string {
	output, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(output)
}

// Signal signals the process, if it still runs.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL to the process and its children, and waits for them to exit.
func (p *Process) Kill() {
	p.Freeze()
	pids := p.listPids()
	p.signalAll(syscall.SIGKILL)
	<-p.exited
	waitForState(pids, "ZX")
}

// Stop sends SIGTERM, and kills the process if it has not exited after WaitTimeout.
func (p *Process) Stop() { p.stopWith(syscall.SIGTERM) }

func (p *Process) stopWith(signal os.Signal) {
	p.Thaw()
	p.Signal(signal)
	select {
	case <-p.exited:
	case <-time.After(testutil.WaitTimeout):
		p.Kill()
	}
}

// Freeze suspends the process and its children. Their sockets stay open.
func (p *Process) Freeze() {
	// The parent first, so that it starts no more children.
	p.Signal(syscall.SIGSTOP)
	if pids := p.listPids(); len(pids) > 0 {
		waitForState(pids[:1], "TtZX")
	}
	p.signalAll(syscall.SIGSTOP)
	waitForState(p.listPids(), "TtZX")
}

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.signalAll(syscall.SIGCONT) }

func (p *Process) signalAll(signal syscall.Signal) {
	for _, pid := range p.listPids() {
		_ = syscall.Kill(pid, signal)
	}
}

func (p *Process) isRunning() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// listPids returns the ids of the process and its children.
func (p *Process) listPids() []int {
	if !p.isRunning() {
		return nil
	}
	pids := []int{p.Pid()}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if _, parent := readStatus(pid); parent == p.Pid() {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// readStatus returns a process's state letter, "X" if it is gone, and its parent.
func readStatus(pid int) (state string, parent int) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err == nil {
		_, err = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	}
	if err != nil {
		return "X", 0
	}
	return state, parent
}

// waitForState waits up to 5 seconds for each process to enter one of states, because signals are asynchronous.
func waitForState(pids []int, states string) {
	deadline := time.Now().Add(5 * time.Second)
	for _, pid := range pids {
		for time.Now().Before(deadline) {
			if state, _ := readStatus(pid); strings.Contains(states, state) {
				break
			}
			time.Sleep(time.Millisecond)
		}
	}
}

// WaitUntilReady polls until ready returns nil. It fails the test if the process exits first.
func (p *Process) WaitUntilReady(description string, ready func() error) {
	p.t.Helper()
	testutil.WaitUntilSuccess(p.t, description, func() error {
		err := ready()
		if err != nil && !p.isRunning() {
			p.t.Fatalf("waiting for %s: %s exited: %v", description, p, p.err)
		}
		return err
	})
}

func truncateOutput(text string) string { return text[max(0, len(text)-8<<10):] }

func writeFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	testutil.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

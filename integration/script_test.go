package integration

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"
)

type sandboxKey struct{}

func TestScripts(t *testing.T) {
	needFUSE(t)
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:                "testdata",
		RequireUniqueNames: true,
		Setup: func(env *testscript.Env) error {
			s := &sandbox{dir: env.WorkDir, daemons: map[string]*daemon{}}
			env.Vars = append(env.Vars, s.environment()...)
			env.Values[sandboxKey{}] = s
			env.Defer(s.close)
			s.t = env.T().(failer)
			return nil
		},
		Condition: func(name string) (bool, error) {
			if name != "root" {
				return false, errors.New("unknown condition")
			}
			return os.Geteuid() == 0, nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"bash": shell("bash"),
			"dash": shell("dash"),
			"mount": command("[FLAG...] DIR", func(s script, args []string) {
				_, _ = s.Stdout().Write([]byte(s.mount(args...)))
			}),
			"unmount":    command("DIR", func(s script, args []string) { s.unmount(args[0]) }),
			"crash":      command("DIR", func(s script, args []string) { s.crash(args[0]) }),
			"signal":     command("NAME DIR", func(s script, args []string) { s.signal(unix.SignalNum("SIG"+args[0]), args[1]) }),
			"prints":     command("TEXT CODE", script.prints),
			"errno":      command("NAME CODE", script.errno),
			"exits":      command("N CODE", script.exits),
			"eventually": command("CODE", script.eventually),
		},
	})
}

// script is what a command of a script works with.
type script struct {
	*testscript.TestScript
	*sandbox
}

// command makes a script command that takes the arguments in usage, and cannot be negated.
func command(usage string, run func(script, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) == 0 || len(args) != len(strings.Fields(usage)) && !strings.Contains(usage, "...") {
			ts.Fatalf("want the arguments %s, and no !", usage)
		}
		s := script{ts, ts.Value(sandboxKey{}).(*sandbox)}
		s.t = ts // so that a failure names the script's line
		run(s, args)
	}
}

func shell(name string) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		command("CODE", func(s script, args []string) {
			if code := s.run(name, args[0]); (code != 0) != negated {
				s.Fatalf("unexpected exit code %d", code)
			}
		})(ts, false, args)
	}
}

// run returns the exit code of shell code. Running out of time is never the failure that a script expects.
func (s script) run(shell, code string) int {
	command := shellCommand(shell, code)
	err := s.Exec(command[0], command[1:]...)
	if strings.Contains(s.ReadFile("stderr"), "timeout: sending signal") {
		s.Fatalf("not done after %v", commandLimit)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	s.Check(err)
	return 0
}

func (s script) exits(args []string) {
	if code := s.run("bash", args[1]); strconv.Itoa(code) != args[0] {
		s.Fatalf("exit code %d, want %s", code, args[0])
	}
}

func (s script) prints(args []string) {
	want, err := strconv.Unquote(`"` + strings.ReplaceAll(args[0], `"`, `\"`) + `"`)
	s.Check(err)
	s.exits([]string{"0", args[1]})
	if got := s.ReadFile("stdout"); got != want {
		s.Fatalf("printed %q, want %q", got, want)
	}
}

func (s script) errno(args []string) {
	code := s.run("bash", args[1])
	for errno := unix.Errno(1); errno <= unix.EHWPOISON; errno++ {
		if unix.ErrnoName(errno) == args[0] && code != 0 && strings.Contains(strings.ToLower(s.ReadFile("stderr")), strings.ToLower(errno.Error())) {
			return
		}
	}
	s.Fatalf("exit code %d, want a failure with %s", code, args[0])
}

func (s script) eventually(args []string) {
	s.exits([]string{"0", "until { " + args[0] + "\n} 2>/dev/null; do sleep 0.05; done"})
}

package integration

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"mqfs/internal/kernel"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"
)

type stageKey struct{}

// stage is what a script runs on.
type stage struct {
	*sandbox
	serve     func(args ...string) string // the mount command
	variables []string                    // Q, CONFIG and STATE
}

func TestScripts(t *testing.T) {
	needFUSE(t)
	t.Parallel()
	runScripts(t, "store", []string{"testdata", "testdata/store"}, func(s *sandbox, _ *testscript.Env) stage {
		return stage{s, s.mount, []string{"Q=", "CONFIG=store/config", "STATE=store/mqfs"}}
	})
}

// runScripts runs the scripts of some directories on a back end, whose name is the condition that holds.
func runScripts(t *testing.T, backend string, dirs []string, prepare func(*sandbox, *testscript.Env) stage) {
	var files []string
	for _, dir := range dirs {
		found, err := filepath.Glob(dir + "/*.txtar")
		if len(found) == 0 {
			t.Fatalf("no scripts in %s: %v", dir, err)
		}
		files = append(files, found...)
	}
	testscript.Run(t, testscript.Params{
		Files:              files,
		RequireUniqueNames: true,
		Setup: func(env *testscript.Env) error {
			s := &sandbox{dir: env.WorkDir, daemons: map[string]*daemon{}}
			s.t = env.T().(failer)
			env.Defer(s.close)
			stage := prepare(s, env)
			env.Vars = slices.Concat(env.Vars, s.environment(), stage.variables)
			env.Values[stageKey{}] = stage
			return nil
		},
		Condition: func(name string) (bool, error) {
			switch name {
			case "root":
				return os.Geteuid() == 0, nil
			case "linux6.5":
				return kernel.AtLeast(6, 5), nil
			case "linux6.6":
				return kernel.AtLeast(6, 6), nil
			case "store", "cluster":
				return name == backend, nil
			}
			return false, errors.New("unknown condition")
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"bash": shell("bash"),
			"dash": shell("dash"),
			"mount": command("[FLAG...] DIR", func(s script, args []string) {
				_, _ = s.Stdout().Write([]byte(s.serve(args...)))
			}),
			"unmount": command("DIR", func(s script, args []string) { s.unmount(args[0]) }),
			"crash":   command("DIR", func(s script, args []string) { s.crash(args[0]) }),
			"signal":  command("NAME DIR", func(s script, args []string) { s.signal(unix.SignalNum("SIG"+args[0]), args[1]) }),
			"ended": command("CODE DIR", func(s script, args []string) {
				code, err := strconv.Atoi(args[0])
				s.Check(err)
				s.expectEnd(args[1], code)
			}),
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
	stage
}

// command makes a script command that takes the arguments in usage, and cannot be negated.
func command(usage string, run func(script, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) == 0 || len(args) != len(strings.Fields(usage)) && !strings.Contains(usage, "...") {
			ts.Fatalf("want the arguments %s, and no !", usage)
		}
		s := script{ts, ts.Value(stageKey{}).(stage)}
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
	want, err := strconv.Unquote(`"` + strings.NewReplacer(`"`, `\"`, "${Q}", s.Getenv("Q")).Replace(args[0]) + `"`)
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

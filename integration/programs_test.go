//go:build programs

package integration

import (
	"crypto/rand"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

var slowPrograms = flag.Bool("slow-programs", false, "also install and run the programs in testdata/programs/slow")

func TestRealPrograms(t *testing.T) {
	needFUSE(t)
	t.Parallel()
	dirs, install := []string{"testdata/programs"}, exec.Command("../tools/programs/install")
	if *slowPrograms {
		dirs, install.Args = append(dirs, "testdata/programs/slow"), append(install.Args, "--slow")
	}
	install.Stderr = os.Stderr
	cache, err := install.Output()
	if err != nil {
		t.Fatalf("cannot install the programs: %v", err)
	}
	helpers, err := filepath.Abs("testdata/programs/helpers.bash")
	if err != nil {
		t.Fatal(err)
	}
	runScripts(t, "store", dirs, func(s *sandbox, env *testscript.Env) stage {
		variables := append(programVariables(strings.TrimSpace(string(cache))), "BASH_ENV="+helpers, "PASSWORD="+rand.Text())
		port, stop := serveOnDemand(s, append(s.environment(), variables...))
		env.Defer(stop)
		return stage{s, s.mount, append(variables, fmt.Sprint("PORT=", port))}
	})
}

// programVariables is the environment in which the programs run from the installer's cache.
func programVariables(cache string) []string {
	debian := cache + "/debian"
	var libraries []string
	for _, pattern := range []string{"/lib/*-linux-gnu", "/usr/lib/*-linux-gnu", "/usr/lib/*-linux-gnu/samba", "/usr/lib/syslog-ng"} {
		found, _ := filepath.Glob(debian + pattern) // the patterns are well formed
		libraries = append(libraries, found...)
	}
	path := []string{filepath.Dir(binary), cache + "/python/bin", cache + "/conda/env/bin", debian + "/usr/sbin", debian + "/usr/bin", os.Getenv("PATH")}
	return []string{
		"DEBIAN=" + debian,
		"PATH=" + strings.Join(path, ":"),
		"LD_LIBRARY_PATH=" + strings.Join(libraries, ":"),
		"CLASSPATH=" + cache + "/classes:" + cache + "/jars/*",
		"LC_ALL=C.UTF-8",
	}
}

// serveOnDemand listens on a free port of loopback and, like inetd, runs the sandbox's file "server" on each connection.
// So no test waits for a server to start, or races for its port.
func serveOnDemand(s *sandbox, environment []string) (port int, stop func()) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	s.must(err)
	var servers []*exec.Cmd
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for {
			connection, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			server := exec.Command("bash", "-c", "exec 2>> server.log; . ./server")
			server.Dir, server.Env = s.dir, environment
			server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
			if startOn(connection, server) == nil { // or else the client fails
				servers = append(servers, server)
			}
		}
	})
	return listener.Addr().(*net.TCPAddr).Port, func() {
		_ = listener.Close()
		accepting.Wait()
		for _, server := range servers {
			_ = syscall.Kill(-server.Process.Pid, syscall.SIGKILL) // the id is still ours, as nobody has waited for it
			_ = server.Wait()
		}
		if log, _ := os.ReadFile(s.path("server.log")); len(log) > 0 {
			s.t.Logf("the server said:\n%s", log)
		}
	}
}

// startOn hands a connection over to a server, as its standard input and output.
func startOn(connection *net.TCPConn, server *exec.Cmd) error {
	defer func() { _ = connection.Close() }()
	socket, err := connection.File()
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	if err := syscall.SetNonblock(int(socket.Fd()), false); err != nil {
		return err
	}
	server.Stdin, server.Stdout = socket, socket
	return server.Start()
}

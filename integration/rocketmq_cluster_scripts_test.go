//go:build rocketmq

package integration

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// The scripts take turns on the cluster that has one broker, so each of their requests is signed.
func TestScriptsOnACluster(t *testing.T) {
	guardedClusters.each(t, true, func(t *testing.T, _ *sandbox, c *testCluster) { c.runScripts(t, "testdata", nil) })
}

// These scripts write, read and consume in many ways, and do not mind the topics that other tests have left.
func TestScriptsOnAClusterAtDefaults(t *testing.T) {
	eachDefaultClusterAlone(t, func(t *testing.T, s *sandbox, c *testCluster) {
		all, err := filepath.Abs("testdata")
		c.check(err)
		s.bash(`mkdir scripts; cp "$1"/{write_lines,times,json_ignored,group_offset}.txtar scripts`, all)
		c.runScripts(t, s.path("scripts"), c.listing())
	})
}

// runScripts gives each script in turn a cluster that has nothing but what is to be kept.
func (c *testCluster) runScripts(t *testing.T, dir string, keep []string) {
	var turn sync.Mutex
	runScripts(t, "cluster", []string{dir}, func(s *sandbox, env *testscript.Env) stage {
		turn.Lock()
		env.Defer(func() {
			defer turn.Unlock()
			for _, d := range s.daemons { // one that is killed keeps its groups' queues locked for a minute
				_ = d.Process.Signal(syscall.SIGTERM) // it may have ended already
				<-d.done
			}
		})
		c := &testCluster{&rocketMQ{t: env.T().(testing.TB), s: s, version: c.version, driver: c.driver, address: c.address}, c.shared}
		c.empty(keep)
		return stage{s, c.mountForScript, []string{"Q=broker-a.", "CONFIG=" + c.file("broker-a/store/config"), "STATE=mnt.state"}}
	})
}

// listing returns the paths of the groups, and then of the topics, that a mount lists.
func (c *testCluster) listing() []string {
	c.s.mount(append(c.flags(), "leftovers")...)
	paths := c.s.bash(`cd leftovers; ls groups | sed 's,^,groups/,'; ls topics | sed 's,^,topics/,'`)
	c.s.unmount("leftovers")
	c.s.bash(`rmdir leftovers`)
	return strings.Fields(paths)
}

// empty has mqadmin delete the topics and groups, but for some paths of a listing.
func (c *testCluster) empty(keep []string) {
	for _, path := range c.listing() {
		switch kind, name, _ := strings.Cut(path, "/"); {
		case slices.Contains(keep, path):
		case kind == "groups":
			c.admin("deleteSubGroup", "-b", c.address, "-g", name, "-r", "true")
		default:
			c.admin("deleteTopic", "-c", "DefaultCluster", "-t", name)
		}
	}
}

func (c *testCluster) mountForScript(args ...string) string {
	if i := slices.Index(args, "--segment-size"); i >= 0 {
		args = slices.Concat(args[:i], args[i+2:])
	}
	if c.version != "4" && !c.shared.defaults { // over TLS, the brokers of 4 cut short their replies about keys and ids
		args = append([]string{"--tls-ca", c.file("tls/ca.pem")}, args...)
	}
	if slices.Contains(args, "--read-only") {
		return c.s.mount(append(c.flags(), args...)...)
	}
	return c.mount(args...)
}

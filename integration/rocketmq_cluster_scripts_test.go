//go:build rocketmq

package integration

import (
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// The scripts take turns on the cluster that has one broker, so each of their requests is signed.
func TestScriptsOnACluster(t *testing.T) {
	guardedClusters.each(t, true, func(t *testing.T, _ *sandbox, c *testCluster) {
		var turn sync.Mutex
		runScripts(t, "cluster", []string{"testdata"}, func(s *sandbox, env *testscript.Env) stage {
			turn.Lock()
			env.Defer(func() {
				defer turn.Unlock()
				for _, d := range s.daemons { // one that is killed keeps its groups' queues locked for a minute
					_ = d.Process.Signal(syscall.SIGTERM) // it may have ended already
					<-d.done
				}
			})
			c := &testCluster{&rocketMQ{t: env.T().(testing.TB), s: s, version: c.version, driver: c.driver, address: c.address}, c.shared}
			c.empty()
			return stage{s, c.mountForScript, []string{"Q=broker-a.", "CONFIG=" + c.file("broker-a/store/config"), "STATE=mnt.state"}}
		})
	})
}

// empty has mqadmin delete the topics and groups that a mount lists.
func (c *testCluster) empty() {
	c.s.mount(append(c.flags(), "leftovers")...)
	groups, topics := c.s.bash(`ls leftovers/groups`), c.s.bash(`ls leftovers/topics`)
	c.s.unmount("leftovers")
	c.s.bash(`rmdir leftovers`)
	for group := range strings.FieldsSeq(groups) {
		c.admin("deleteSubGroup", "-b", c.address, "-g", group, "-r", "true")
	}
	for topic := range strings.FieldsSeq(topics) {
		c.admin("deleteTopic", "-c", "DefaultCluster", "-t", topic)
	}
}

func (c *testCluster) mountForScript(args ...string) string {
	if i := slices.Index(args, "--segment-size"); i >= 0 {
		args = slices.Concat(args[:i], args[i+2:])
	}
	if c.version != "4" { // over TLS, its brokers cut short their replies about keys and ids
		args = append([]string{"--tls-ca", c.file("tls/ca.pem")}, args...)
	}
	if slices.Contains(args, "--read-only") {
		return c.s.mount(append(c.flags(), args...)...)
	}
	return c.mount(args...)
}

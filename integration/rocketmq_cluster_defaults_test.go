//go:build rocketmq

package integration

import (
	"io"
	"strings"
	"syscall"
)

// startOtherCluster adds broker-x, in OtherCluster, to the name server of eachDefaultCluster. It starts with its timer
// off, and keeps its index of keys in RocksDB alone. Once started, it stays for later tests.
func (c *testCluster) startOtherCluster() {
	c.t.Helper()
	c.shared.changing.Lock()
	defer c.shared.changing.Unlock()
	if c.shared.servers["broker-x"] == nil {
		c.awaitBoot(c.launchServer("broker", "broker-x"))
		c.awaitRegistration("broker-x", "OtherCluster")
	}
}

// startProxy adds a proxy in front of the DefaultCluster of eachDefaultCluster. Its remoting port is
// c.addressOf("proxy"), and its gRPC port c.addressOf("proxy-grpc"). Once started, it stays for later tests.
func (c *testCluster) startProxy() {
	c.t.Helper()
	c.shared.changing.Lock()
	defer c.shared.changing.Unlock()
	if c.shared.servers["proxy"] == nil {
		proxy := c.launchServer("proxy", "proxy")
		c.awaitLine(proxy, "startup successfully")
		go func() { _, _ = io.Copy(io.Discard, proxy.stdout) }()
	}
}

// awaitLine reads what a JVM prints, up to a line that has the text.
func (c *testCluster) awaitLine(from *jvm, text string) {
	c.t.Helper()
	defer from.limit()()
	for said := ""; !strings.Contains(said, text); {
		line, err := from.stdout.ReadString('\n')
		if said += line; err != nil {
			c.t.Fatalf("%s ended before it said %q: %v\n%s", from.Args[1:], text, err, said)
		}
	}
}

// consumeByGRPC starts the proxy, and a push consumer behind its gRPC port, which prints each body on a line for
// awaitLine. The group must exist. The consumer stays until the test ends.
func (c *testCluster) consumeByGRPC(group, topic string) *jvm {
	c.t.Helper()
	c.startProxy()
	consumer := c.launchIn(c.t.TempDir(), "grpc", c.addressOf("proxy-grpc"), group, topic)
	c.t.Cleanup(func() { consumer.end(syscall.SIGKILL) })
	c.awaitLine(consumer, "started")
	return consumer
}

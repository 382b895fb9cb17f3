//go:build rocketmq

package integration

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Tests share two clusters of each version, and a third of version 5, under topic and group names of their own:
//
//	func TestClusterKeepsLines(t *testing.T) {
//		eachCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
//			c.createTopicOn("lines", 1, "broker-b")
//			c.mount("mnt")
//			s.bash(`echo hello > mnt/topics/lines/append`)
//			got := c.consume(consuming{Group: "lines-java", Topic: "lines"})
//
// The first two have RocketMQ's default limits and sync flush, and their servers take TLS as well as plain connections.
// tools/rocketmq/README.md lists the files that c.file finds, such as tls/ca.pem and reader.credentials.

// eachCluster runs a test on namesrv-1, namesrv-2, broker-a with replica-a, and broker-b, without ACL.
func eachCluster(t *testing.T, test clusterTest) { openClusters.each(t, false, test) }

// eachClusterAlone is eachCluster while no other test uses it, so the test may kill servers.
func eachClusterAlone(t *testing.T, test clusterTest) { openClusters.each(t, true, test) }

// eachGuardedCluster runs a test on namesrv-1 and broker-a alone, with ACL. The driver signs as the operator.
func eachGuardedCluster(t *testing.T, test clusterTest) { guardedClusters.each(t, false, test) }

// eachDefaultCluster runs a test on namesrv-1 and a broker-a of version 5 that behaves as RocketMQ's defaults say: its
// timer is on, a pull gives 32 messages, and it flushes in the background. An Index file holds defaultIndexEntries keys.
// startOtherCluster and startProxy add to it, so its mounts have --cluster.
func eachDefaultCluster(t *testing.T, test clusterTest) { defaultClusters.each(t, false, test) }

// eachDefaultClusterAlone is eachDefaultCluster while no other test uses it, so the test may change settings for a while.
func eachDefaultClusterAlone(t *testing.T, test clusterTest) { defaultClusters.each(t, true, test) }

const defaultIndexEntries = 4000

type clusterTest func(t *testing.T, s *sandbox, c *testCluster)

// testCluster is one test's handle on a shared cluster. Of rocketMQ's methods, it is for those that use the driver.
// Its address is broker-a's.
type testCluster struct {
	*rocketMQ
	shared *sharedCluster
}

// sharedCluster runs from when the first of its tests needs it until the last has ended.
type sharedCluster struct {
	version  string
	guarded  bool
	defaults bool
	optional bool // -two-clusters leaves it out
	turn     sync.RWMutex

	changing sync.Mutex
	tests    int
	dir      string
	port     int
	driver   *jvm
	servers  map[string]*jvm
}

// clustersByVersion differ only in their versions.
type clustersByVersion []*sharedCluster

var (
	openClusters    = clustersByVersion{{version: "4"}, {version: "5", optional: true}}
	guardedClusters = clustersByVersion{{version: "4", guarded: true, optional: true}, {version: "5", guarded: true}}
	defaultClusters = clustersByVersion{{version: "5", defaults: true}}

	// portAbove is how far above the cluster's first port tools/rocketmq/plan puts each server.
	portAbove = map[string]int{
		"namesrv-1": 0, "namesrv-2": 1, "broker-a": 10, "broker-b": 20, "replica-a": 30, "broker-x": 20, "proxy": 40, "proxy-grpc": 41,
	}
)

var twoClusters = flag.Bool("two-clusters", false, "leave out the large cluster of version 5 and the guarded one of 4")

func (clusters clustersByVersion) each(t *testing.T, alone bool, test clusterTest) {
	for _, shared := range clusters {
		shared.keepFor(t) // before Parallel, so that all tests are counted before any ends
	}
	t.Parallel()
	for _, shared := range clusters {
		if *twoClusters && shared.optional {
			continue
		}
		t.Run("v"+shared.version, func(t *testing.T) {
			t.Parallel()
			turn := shared.turn.RLocker()
			if alone {
				turn = &shared.turn
			}
			turn.Lock()
			t.Cleanup(turn.Unlock)
			if !shared.guarded { // the scripts take turns for minutes, so they must not start last
				clusterSlots <- struct{}{}
				t.Cleanup(func() { <-clusterSlots })
			}
			s := newSandbox(t)
			c := &testCluster{&rocketMQ{t: t, s: s, version: shared.version}, shared}
			t.Cleanup(c.explainFailure)
			c.startServers()
			test(t, s, c)
		})
	}
}

func (shared *sharedCluster) keepFor(t *testing.T) {
	shared.changing.Lock()
	defer shared.changing.Unlock()
	shared.tests++
	t.Cleanup(func() {
		shared.changing.Lock()
		defer shared.changing.Unlock()
		if shared.tests--; shared.tests > 0 {
			return
		}
		for _, server := range shared.servers {
			server.end(syscall.SIGKILL)
		}
		shared.driver.end(syscall.SIGKILL)
		if err := os.RemoveAll(shared.dir); err != nil {
			t.Error(err)
		}
		shared.driver = nil
	})
}

func (c *testCluster) explainFailure() {
	if c.t.Failed() {
		c.t.Log(c.s.bash(`cd "$1"; tail -n 10 *.err; grep -sE ' (WARN|ERROR) ' */broker.log | tail -n 20 | cut -c-300 || true`, c.shared.dir))
	}
}

// stages are the servers in the order of their start. Those of one stage start side by side.
func (c *testCluster) stages() [][]string {
	if c.shared.guarded || c.shared.defaults {
		return [][]string{{"namesrv-1"}, {"broker-a"}}
	}
	return [][]string{{"namesrv-1", "namesrv-2"}, {"broker-a", "broker-b"}, {"replica-a"}}
}

// plan writes the servers' settings, with small files, and with time limits that suit a busy machine.
func (c *testCluster) plan() {
	dir, err := os.MkdirTemp("", "mqfs-cluster")
	c.check(err)
	c.shared.dir, c.shared.port, c.shared.servers = dir, freePorts(), map[string]*jvm{}
	settings := []string{
		"mappedFileSizeCommitLog=67108864", "mappedFileSizeConsumeQueue=200000", "maxHashSlotNum=100000", "maxIndexNum=1000000",
		"mappedFileSizeTimerLog=1048576", "diskMaxUsedSpaceRatio=95", "flushConsumerOffsetInterval=200", "registerNameServerPeriod=10000",
		"waitTimeMillsInSendQueue=20000", "osPageCacheBusyTimeOutMills=20000", "syncFlushTimeout=20000", "slaveTimeout=20000",
		"transactionCheckInterval=1000",
	}
	args := []string{"--tls", "--port", fmt.Sprint(c.shared.port), dir}
	if c.shared.defaults {
		args[0] = "--defaults"
		settings = append(settings, "maxHashSlotNum=1000", fmt.Sprint("maxIndexNum=", defaultIndexEntries),
			"compactionMappedFileSize=65536", "compactionCqMappedFileSize=46000", "compactionScheduleInternal=1000")
	}
	if c.shared.guarded {
		args = append([]string{"--acl"}, args...)
		settings = append(settings, "brokerRole=ASYNC_MASTER", "totalReplicas=1", "inSyncReplicas=1", "namesrvAddr="+c.addressOf("namesrv-1"))
	}
	c.check(os.WriteFile(c.file("extra.conf"), []byte(strings.Join(settings, "\n")+"\n"), 0o600))
	planner, err := filepath.Abs("../tools/rocketmq/plan")
	c.check(err)
	c.s.bash(`"$@"`, append([]string{planner}, args...)...)
}

// startServers starts those that are not running, and returns once clients can use them.
func (c *testCluster) startServers() {
	c.t.Helper()
	shared := c.shared
	shared.changing.Lock()
	defer shared.changing.Unlock()
	if shared.driver == nil {
		c.plan()
	}
	c.nameServer, c.address = strings.Join(c.nameServers(), ";"), c.addressOf("broker-a")
	if shared.driver == nil {
		shared.driver = c.launchIn(shared.dir, "driver")
	}
	c.driver = shared.driver
	for _, stage := range c.stages() {
		stage = slices.DeleteFunc(stage, func(name string) bool { return shared.servers[name] != nil })
		for _, name := range stage {
			part := "broker"
			if strings.HasPrefix(name, "namesrv") {
				part = "namesrv"
			}
			c.launchServer(part, name)
		}
		for _, name := range stage {
			if c.awaitBoot(shared.servers[name]); strings.HasPrefix(name, "namesrv") {
				continue
			}
			c.awaitRegistration(name, "DefaultCluster")
			if c.version != "4" && !shared.defaults {
				// With the timer on, mqfs gives other clients' messages a few milliseconds to show, which is too few
				// on a busy machine.
				c.admin("updateBrokerConfig", "-b", c.addressOf(name), "-k", "timerWheelEnable", "-v", "false")
			}
		}
	}
	c.eventually("the replica follows its master", func() bool {
		return shared.servers["replica-a"] == nil || c.s.bash(`ss -Htn state established sport = ":$1"`, fmt.Sprint(shared.port+portAbove["broker-a"]+1)) != ""
	})
}

// launchServer needs the lock on changes.
func (c *testCluster) launchServer(part, name string) *jvm {
	c.s.bash(`cp "$1"/{server,running}.conf`, c.file(name)) // a broker saves changes of its settings there
	c.shared.servers[name] = c.launchIn(c.file(name), part, c.file(name+"/running.conf"))
	return c.shared.servers[name]
}

// awaitRegistration is needed as a broker reports success even if its first registration timed out, and tries again
// only ten seconds later.
func (c *testCluster) awaitRegistration(broker, cluster string) {
	c.t.Helper()
	c.eventually(broker+" has registered", func() bool {
		return strings.Contains(c.tryAdmin("topicRoute", "-t", cluster), c.addressOf(broker))
	})
}

// killServer ends a server with SIGKILL, in a test of eachClusterAlone. startServers, or the next test, brings it back.
func (c *testCluster) killServer(name string) {
	c.shared.changing.Lock()
	defer c.shared.changing.Unlock()
	c.shared.servers[name].end(syscall.SIGKILL)
	delete(c.shared.servers, name)
}

// file is the path of one of the cluster's files, such as broker-a/store.
func (c *testCluster) file(name string) string { return filepath.Join(c.shared.dir, name) }

func (c *testCluster) addressOf(server string) string {
	return fmt.Sprint("127.0.0.1:", c.shared.port+portAbove[server])
}

func (c *testCluster) nameServers() (addresses []string) {
	for _, name := range c.stages()[0] {
		addresses = append(addresses, c.addressOf(name))
	}
	return addresses
}

// flags make mqfs mount serve the cluster read-only, as the operator if it has ACL. Later flags win.
func (c *testCluster) flags() []string {
	flags := []string{"--namesrv", strings.Join(c.nameServers(), ","), "--timeout", "30s"}
	if c.shared.guarded {
		flags = append(flags, "--credentials", c.file("operator.credentials"))
	}
	if c.shared.defaults {
		flags = append(flags, "--cluster", "DefaultCluster")
	}
	return flags
}

// mount takes [FLAG...] DIR and serves the cluster there, writable, with its state in DIR.state.
func (c *testCluster) mount(args ...string) string {
	return c.s.mount(slices.Concat(c.flags(), []string{"--writable", "--state", args[len(args)-1] + ".state"}, args)...)
}

// createTopicOn makes a topic with so many queues on each of the brokers, and waits until each name server routes to them.
func (c *testCluster) createTopicOn(topic string, queues int, brokers ...string) {
	c.t.Helper()
	for _, broker := range brokers {
		c.admin("updateTopic", "-b", c.addressOf(broker), "-t", topic, "-r", fmt.Sprint(queues), "-w", fmt.Sprint(queues))
	}
	c.awaitRouteTo(topic, brokers...)
}

// awaitRouteTo waits until each name server gives the addresses of these servers for a topic.
func (c *testCluster) awaitRouteTo(topic string, servers ...string) {
	c.t.Helper()
	for _, nameServer := range c.nameServers() {
		c.eventually(fmt.Sprint(nameServer, " routes ", topic, " to ", servers), func() bool {
			route := c.tryAdmin("topicRoute", "-n", nameServer, "-t", topic)
			return !slices.ContainsFunc(servers, func(server string) bool { return !strings.Contains(route, c.addressOf(server)) })
		})
	}
}

// awaitReplica waits until replica-a has copied a topic's settings, which it does every 10 seconds at most.
func (c *testCluster) awaitReplica(topic string) {
	c.t.Helper()
	c.eventually("the replica knows "+topic, func() bool {
		topics, _ := os.ReadFile(c.file("replica-a/store/config/topics.json")) // absent at first
		return strings.Contains(string(topics), `"`+topic+`"`)
	})
}

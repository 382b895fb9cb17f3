//go:build rocketmq

package integration

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// brokersOf lists the brokers to which the name server routes a topic, each with its number of queues.
func (c *testCluster) brokersOf(topic string) string {
	var found []string
	queueData := regexp.MustCompile(`"brokerName":\s*"([^"]+)"[^{}]*"readQueueNums":\s*(\d+)`)
	for _, match := range queueData.FindAllStringSubmatch(c.tryAdmin("topicRoute", "-t", topic), -1) {
		found = append(found, match[1]+":"+match[2])
	}
	slices.Sort(found)
	return strings.Join(found, " ")
}

func TestClusterDeletesATopicWithoutATimer(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.startOtherCluster()
		c.mount("--cluster", "OtherCluster", "mnt")
		s.bash(`cd mnt; mkdir topics/timerless; echo old > topics/timerless/append; mkdir -p groups/timerless-readers/timerless`)
		const popRetries = "%RETRY%timerless-readers_timerless"
		c.createTopicOn(popRetries, 1, "broker-x")
		s.bash(`rm -r mnt/topics/timerless`)
		topics, err := os.ReadFile(c.file("broker-x/store/config/topics.json"))
		if c.check(err); c.brokersOf("timerless") != "" || strings.Contains(string(topics), `timerless"`) {
			t.Errorf("the route is %q, and the broker has %s", c.brokersOf("timerless"), topics)
		}
		if got := s.bash(`cd mnt/topics; mkdir timerless; echo new > timerless/append; cat timerless/messages`); got != "new\n" {
			t.Errorf("the next topic of that name has %q", got)
		}
		// The name server still lists the retry topic, which must not fail a search of every topic.
		c.prints("mnt", `echo keyed > topics/timerless/keys/timerless; cat keys/timerless`, "keyed")
	})
}

func TestClusterLeavesAnotherClustersTopicsAlone(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.startOtherCluster()
		c.createTopicOn("in-both", 1, "broker-a", "broker-x")
		c.createTopicOn("theirs", 1, "broker-x")
		c.produce(outgoing{Topic: "in-both", Broker: "broker-x", Body: []byte("not ours")})
		c.mount("mnt")
		c.mount("--cluster", "", "unnamed")
		routed := func(topic, want string) {
			t.Helper()
			if got := c.brokersOf(topic); got != want {
				t.Errorf("%s is on %q, want %q", topic, got, want)
			}
		}
		refused := func(mount, command, why string) {
			t.Helper()
			if said := s.bash(`cd "$1/topics"; $2 && exit; tail -n 1 ../errors`, mount, command); !strings.Contains(said, why) {
				t.Errorf("%s: errors has %q", command, said)
			}
		}
		s.bash(`mkdir mnt/topics/ours mnt/topics/in-both/queues/broker-a.1`)
		routed("ours", "broker-a:1")
		refused("mnt", "mkdir theirs/queues/broker-x.1", "--cluster OtherCluster")
		refused("mnt", "rm -r theirs", "--cluster OtherCluster")
		refused("mnt", "mkdir in-both/queues/broker-x.1", "--cluster OtherCluster")
		refused("unnamed", "mkdir in-both/queues/broker-a.2", "several clusters")
		refused("unnamed", "rm -r in-both", "several clusters")
		routed("theirs", "broker-x:1")
		routed("in-both", "broker-a:2 broker-x:1")

		refused("mnt", "rm -r in-both", "has been deleted from DefaultCluster")
		routed("in-both", "broker-x:1")
		c.eventually("the other cluster's message is still there", func() bool { return s.bash(`cat mnt/topics/in-both/messages`) == "not ours\n" })
		s.bash(`rm -r unnamed/topics/ours`) // a topic in one cluster leaves no doubt
	})
}

func TestClusterMountSaysWhatToPointAt(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.startProxy()
		for server, why := range map[string]string{
			"proxy":      "is a RocketMQ proxy",
			"proxy-grpc": "a proxy's gRPC port",
			"broker-a":   `is a broker, whose name servers are "` + c.addressOf("namesrv-1"),
		} {
			said := s.bash(`mkdir -p mnt; mqfs mount --namesrv "$1" --timeout 30s mnt 2>&1 || echo "exit $?"`, c.addressOf(server))
			if !strings.Contains(said, why) || !strings.Contains(said, "9876") || !strings.Contains(said, "exit") {
				t.Errorf("%s: %s", server, said)
			}
		}
		// Beside a name server, such an address does no harm.
		c.mount("--namesrv", c.addressOf("namesrv-1")+","+c.addressOf("proxy"), "mnt")
		s.bash(`mkdir mnt/topics/beside-a-proxy; rmdir mnt/topics/beside-a-proxy`)
	})
}

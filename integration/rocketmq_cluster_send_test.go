//go:build rocketmq

package integration

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestClusterStoresAReplayAtOnce(t *testing.T)             { eachCluster(t, replayExport) }
func TestClusterStoresAReplayAtOnceWithTheTimer(t *testing.T) { eachDefaultCluster(t, replayExport) }

func replayExport(t *testing.T, s *sandbox, c *testCluster) {
	for _, topic := range []string{"exported", "replayed", "replayed-singly"} {
		c.createTopicOn(topic, 1, "broker-a")
	}
	originals := []outgoing{
		{Topic: "exported", Body: []byte("by level"), DelayLevel: 1},
		{Topic: "exported", Body: []byte("committed"), Transaction: "commit"},
		{Topic: "exported", Body: []byte("plain"), Keys: []string{"k"}},
	}
	if c.shared.defaults {
		originals = append(originals, outgoing{Topic: "exported", Body: []byte("by timer"), Properties: map[string]string{"TIMER_DELAY_MS": "1000"}})
	}
	c.produce(originals...)
	c.mount("mnt")
	c.eventually("all have been delivered", func() bool { return strings.Count(s.bash(`cat mnt/topics/exported/messages`), "\n") == len(originals) })

	// The delays become hours, so a copy that waited again would be missing.
	s.bash(`cd mnt/json/topics
		sed 's/"DELAY":"1"/"DELAY":"18"/; s/"TIMER_DELAY_MS":"1000"/"TIMER_DELAY_MS":"7200000"/' exported/messages > "$1"
		grep -q '"DELAY":"18"' "$1"
		cat "$1" > replayed/append
		kept='[.body, .keys, (.properties | del(.CLUSTER))]'
		diff <(jq -cS "$kept" "$1") <(jq -cS "$kept" replayed/messages)`, s.path("export"))

	// These would put the copy in light queues, stall the broker's dispatch, or mislead its consumers.
	got := s.bash(`cd mnt/json/topics/replayed
		jq -c <<< '{"body":"acted on","properties":{"mine":"1","POP_CK":"0 1 2","INNER_NUM":"3","INNER_BASE":"7","RETRY_TOPIC":"exported",
			"INNER_MULTI_DISPATCH":"%LMQ%a","INNER_MULTI_QUEUE_OFFSET":"0"}}' > append
		echo '{"body":"deliberate","properties":{"DELAY":"18"}}' > append
		tail -n 1 messages | jq -cS '[.body, (.properties | del(.CLUSTER, .UNIQ_KEY))]'`)
	if want := `["acted on",{"MQFS_RETRY_TOPIC":"exported","mine":"1"}]` + "\n"; got != want {
		t.Errorf("the last message is %swant %s", got, want)
	}
	c.eventually("a delay that the writer chose is obeyed", func() bool {
		return strings.Contains(s.bash(`cat mnt/topics/SCHEDULE_TOPIC_XXXX/queues/broker-a.17/messages`), "deliberate\n")
	})

	// A body of the largest size does not fit a batch, and a broker acts on more of a lone message's properties.
	s.bash(`cd mnt/json/topics; head -c 4194304 /dev/zero | tr '\0' x > "$1.body"
		jq -c --rawfile body "$1.body" '.body = $body' "$1" > replayed-singly/append
		diff <(jq .properties.UNIQ_KEY "$1") <(grep -o '"UNIQ_KEY":"[^"]*"' replayed-singly/messages | cut -d: -f2)`, s.path("export"))
}

// checkNeedsKeys writes to a compacted topic in each way that there is.
func (c *testCluster) checkNeedsKeys(topic string) {
	c.t.Helper()
	const why = "is compacted"
	c.wantRefusal("topics/"+topic+"/append", "a", syscall.EINVAL, why)
	c.wantRefusal("topics/"+topic+"/tags/red", "a", syscall.EINVAL, why)
	c.wantRefusal("topics/"+topic+"/keys/\t", "a", syscall.EINVAL, "")
	c.wantRefusal("json/topics/"+topic+"/append", `{"body":"first","keys":["1"]}`+"\n"+`{"body":"a"}`, syscall.EINVAL, "line 2")
	got := c.s.bash(`cd "mnt/topics/$1"
		printf unfinished > append && exit 1
		printf '{"body":"unfinished"}' > "../../json/topics/$1/append" && exit 1
		echo second > keys/2
		printf third > inbox/3.tmp; mv inbox/3.tmp inbox/3
		until (($(wc -l < messages) >= 3)); do sleep 0.1; done; cat messages`, topic)
	if got != "first\nsecond\nthird\n" {
		c.t.Errorf("the topic has %q", got)
	}
}

func TestClusterRefusesWhatCompactionWouldDrop(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createCompacted("needs-keys")
		c.mount("mnt")
		c.checkNeedsKeys("needs-keys")
	})
}

// An ordinary producer may not see a topic's settings.
func TestClusterRefusesWhatCompactionWouldDropUnderACL(t *testing.T) {
	eachGuardedCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		if c.version == "4" { // it has no compaction
			return
		}
		c.createCompacted("needs-keys")
		c.createTopicOn("needs-none", 1, "broker-a")
		c.admin("createUser", "-b", c.address, "-u", "producer", "-p", "producers-secret", "-t", "Normal")
		c.admin("createAcl", "-b", c.address, "-s", "User:producer", "-r", "Topic:*,Group:*", "-a", "Pub,Sub", "-d", "Allow")
		c.check(os.WriteFile(s.path("credentials"), []byte("accessKey=producer\nsecretKey=producers-secret\n"), 0o600))
		c.mount("--credentials", s.path("credentials"), "mnt")
		c.mount("operator")
		c.checkNeedsKeys("needs-keys")
		s.bash(`echo a > mnt/topics/needs-none/append`)
		c.eventually("only that line is in the other topic", func() bool { return s.bash(`cat operator/topics/needs-none/messages`) == "a\n" })
	})
}

// setBroker changes one of broker-a's settings until the test ends, which must have the cluster to itself.
func (c *testCluster) setBroker(name, value, usual string) {
	c.admin("updateBrokerConfig", "-b", c.address, "-k", name, "-v", value)
	c.t.Cleanup(func() { c.admin("updateBrokerConfig", "-b", c.address, "-k", name, "-v", usual) })
}

func TestClusterSaysWhichRefusalsAreCertain(t *testing.T) {
	eachDefaultClusterAlone(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("refusing", 1, "broker-a")
		c.mount("mnt")
		const lines = "json/topics/refusing/append"
		c.wantRefusal(lines, `{"body":"a","properties":{"DELAY":"10s"}}`, syscall.EINVAL, "DELAY must be a level")
		c.wantRefusal(lines, `{"body":"a","properties":{"TIMER_DELAY_SEC":"soon"}}`, syscall.EINVAL, "time of delivery")
		c.wantRefusal("topics/SCHEDULE_TOPIC_XXXX/append", "a", syscall.EACCES, "from anyone")

		c.setBroker("enableLmq", "true", "false")
		c.setBroker("enableMultiDispatch", "true", "false")
		c.setBroker("enableLmqQuota", "true", "false")
		c.setBroker("maxLmqConsumeQueueNum", "0", "20000")
		c.wantRefusal(lines, `{"body":"a","deliver_at":"@1","properties":{"INNER_MULTI_DISPATCH":"%LMQ%a"}}`, syscall.EDQUOT, "light queues")

		c.setBroker("startAcceptSendRequestTimeStamp", "4102444800000000", "0")
		c.wantRefusal("topics/refusing/append", "a", syscall.EHOSTDOWN, "takes no messages")
		if got := s.bash(`cat mnt/topics/refusing/messages; grep 'may.* stored' mnt/errors || true`); got != "" {
			t.Errorf("after certain refusals: %s", got)
		}
	})
}

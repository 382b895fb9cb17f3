//go:build rocketmq

package integration

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/cluster"
	"mqfs/layout"
)

// backEnd opens the cluster without a mount, writable, and over TLS unless it is at the defaults.
func (c *testCluster) backEnd() *cluster.Cluster { return c.backEndAs("operator") }

// backEndAs is backEnd with the credentials of a user, if the cluster has ACL.
func (c *testCluster) backEndAs(user string) *cluster.Cluster {
	o := cluster.Options{NameServers: c.nameServers(), Writable: true, StateDir: c.t.TempDir(), Timeout: 30 * time.Second}
	if c.shared.defaults {
		o.Cluster = "DefaultCluster"
	} else {
		authority, err := os.ReadFile(c.file("tls/ca.pem"))
		c.check(err)
		o.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		o.TLS.RootCAs.AppendCertsFromPEM(authority)
	}
	if c.shared.guarded {
		o.AccessKey, o.SecretKey = c.credential(user, "accessKey"), c.credential(user, "secretKey")
	}
	b, err := cluster.Open(c.t.Context(), o)
	c.check(err)
	c.t.Cleanup(func() { c.check(b.Close()) })
	return b
}

func (c *testCluster) credential(user, name string) string {
	return strings.TrimSpace(c.s.bash(`sed -n "s/^$2=//p" "$1"`, c.file(user+".credentials"), name))
}

func TestClusterTakesEveryKindOfMessage(t *testing.T)           { eachCluster(t, sendEveryKind) }
func TestClusterTakesEveryKindOfMessageUnderACL(t *testing.T)   { eachGuardedCluster(t, sendEveryKind) }
func TestClusterTakesEveryKindOfMessageAtDefaults(t *testing.T) { eachDefaultCluster(t, sendEveryKind) }

func sendEveryKind(t *testing.T, s *sandbox, c *testCluster) {
	b, ctx, q := c.backEnd(), t.Context(), backend.Queue{Topic: "kinds", Broker: "broker-a"}
	s.must(b.EnsureTopic(ctx, q.Topic, 2))
	most := b.MaxBody(q.Topic, 0)
	named := layout.Properties(nil).With(layout.PropUniqueKey, "0123456789ABCDEF0123456789ABCDEF").With("region", "北")
	msgs := []backend.Message{
		{}, {Body: []byte("\x00\xff\n"), Properties: named}, {Body: []byte("old"), Born: 1_000_000},
		{Body: bytes.Repeat([]byte("a"), int(most)-22)}, {Body: bytes.Repeat([]byte("b"), int(most)), Properties: named},
		{Body: []byte("wide"), Properties: layout.Properties(nil).With("region", strings.Repeat("x", 32_000))},
	}
	if n, err := b.Append(ctx, q, 0, append(msgs, backend.Message{Body: make([]byte, most+1)})); most != 4<<20 || n != len(msgs) || !errors.Is(err, backend.ErrTooLarge) {
		t.Fatalf("with a limit of %d, %d were stored: %v", most, n, err)
	}
	for i, want := range msgs {
		var batch backend.Batch
		_, err := b.Read(ctx, backend.Span{Queue: q, From: layout.QueueOffset(i), To: layout.QueueOffset(i + 1)}, &batch)
		s.must(err)
		got := batch.Items[0]
		if !bytes.Equal(got.StoredBody(), want.Body) || want.Born != 0 && got.Born() != want.Born {
			t.Errorf("message %d has %d bytes and was born at %d", i, len(got.StoredBody()), got.Born())
		}
		for name, value := range want.Properties.All() {
			if !bytes.Equal(got.Properties().Get(string(name)), value) {
				t.Errorf("message %d has lost its %s", i, name)
			}
		}
	}

	q.ID = 1
	_, err := b.Append(ctx, q, 0, []backend.Message{{Body: []byte("later"), Properties: layout.Properties(nil).With(layout.PropDelay, "1")}, {Body: []byte("now")}})
	s.must(err)
	c.eventually("the delayed message arrives", func() bool {
		info, err := b.Queue(ctx, q)
		s.must(err)
		return info.Next == 2
	})
	var batch backend.Batch
	_, err = b.Read(ctx, backend.Span{Queue: q, From: 0, To: 2}, &batch)
	s.must(err)
	if !slices.ContainsFunc(batch.Items, func(m backend.Item) bool { return m.Properties().Get(layout.PropRealTopic) != nil }) {
		t.Error("no message went by way of the broker's schedule")
	}

	c.createTopicOn("%RETRY%kinds", 1, "broker-a")
	retry := backend.Queue{Topic: "%RETRY%kinds"}
	_, err = b.Append(ctx, retry, 0, []backend.Message{{Body: []byte("once")}, {Body: []byte("again")}})
	s.must(err)
	c.eventually("the retry topic has both", func() bool {
		info, err := b.Queue(ctx, retry)
		s.must(err)
		return info.Next == 2
	})
}

func TestClusterTopicsGrowAndGo(t *testing.T)           { eachCluster(t, growAndDelete) }
func TestClusterTopicsGrowAndGoUnderACL(t *testing.T)   { eachGuardedCluster(t, growAndDelete) }
func TestClusterTopicsGrowAndGoAtDefaults(t *testing.T) { eachDefaultCluster(t, growAndDelete) }

func growAndDelete(t *testing.T, s *sandbox, c *testCluster) {
	const topic = "growing"
	b, other, ctx, masters := c.backEnd(), c.backEnd(), t.Context(), c.stages()[1]
	q := backend.Queue{Topic: topic, Broker: masters[len(masters)-1]}
	settings := []string{"updateTopic", "-b", c.addressOf(q.Broker), "-t", topic, "-r", "1", "-w", "5", "-p", "4", "-u", "true"}
	if c.version == "5" {
		settings = append(settings, "-a", "+message.type=FIFO")
	}
	c.admin(settings...)
	c.awaitRouteTo(topic, q.Broker)
	if _, err := b.Append(ctx, q, 0, nil); !errors.Is(err, backend.ErrDenied) {
		t.Errorf("a topic that is closed to writes: %v", err)
	}
	s.must(b.EnsureTopic(ctx, topic, 3))
	s.must(b.EnsureTopic(ctx, topic, 2))
	got := s.bash(`jq -r '.topicConfigTable.growing | "\(.readQueueNums) \(.writeQueueNums) \(.perm) \(.topicSysFlag) \(.attributes["message.type"])"' "$1"`,
		c.file(q.Broker+"/store/config/topics.json"))
	if n, err := b.QueueCount(ctx, topic); n != 3*len(masters) || got != "3 5 4 1 "+map[string]string{"4": "null", "5": "FIFO"}[c.version]+"\n" {
		t.Errorf("%d queues, with the settings %q: %v", n, got, err)
	}
	s.must(b.DeleteTopic(ctx, topic))

	// Neither messages nor a group's offsets last from one topic of the name to the next.
	var epochs []backend.Epoch
	for round := range 2 {
		s.must(b.EnsureTopic(ctx, topic, 1))
		info, err := b.Queue(ctx, q)
		s.must(err)
		_, err = other.Append(ctx, q, 0, slices.Repeat([]backend.Message{{Body: fmt.Append(nil, round)}}, 3))
		s.must(err)
		_, err = other.Queue(ctx, q) // waits until they can be read
		s.must(err)
		if got := c.consume(consuming{Group: "growing-java", Topic: topic}); len(got) != 3 || got[0].Offset != 0 || slices.Contains(epochs, info.Epoch) {
			t.Fatalf("round %d, in epoch %d after %v, gives %v", round, info.Epoch, epochs, got)
		}
		epochs = append(epochs, info.Epoch)
		s.must(b.DeleteTopic(ctx, topic))
		// The other's route is still fresh, so its send reaches a broker that would make topics on demand.
		if _, err := other.Append(ctx, q, 0, make([]backend.Message, 1)); !errors.Is(err, backend.ErrNotFound) {
			t.Errorf("a send to a deleted topic: %v", err)
		}
		if topics, err := other.Topics(ctx); err != nil || slices.Contains(topics, topic) || slices.Contains(topics, "broker-a") {
			t.Errorf("the topics are %v: %v", topics, err)
		}
	}
}

func TestClusterMountRefusesClearly(t *testing.T) {
	eachGuardedCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		var shown string
		fails := func(code string, want ...string) {
			t.Helper()
			got := s.bash(`if (set -e; ` + code + `) 2>&1; then echo succeeded; fi; cat ./*/errors 2> /dev/null || true`)
			if shown += got; strings.Contains(got, "succeeded") || slices.ContainsFunc(want, func(w string) bool { return !strings.Contains(got, w) }) {
				t.Errorf("%s should fail with %q:\n%s", code, want, got)
			}
		}
		s.bash(`mkdir none; printf 'accessKey=operator\nsecretKey=not-the-secret\n' > wrong.credentials; chmod 600 wrong.credentials
			openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=other -keyout other.key -out other.pem 2> /dev/null`)
		mount := "mqfs mount --daemon none --namesrv "
		fails(mount+c.addressOf("namesrv-2"), "no name server answers", "connection refused") // this cluster has only the first
		fails(mount+c.addressOf("broker-a"), "no name server answers", c.addressOf("broker-a"), "a broker")
		fails(mount+c.addressOf("namesrv-1")+" --tls-ca other.pem", "unknown authority", "--tls-ca")

		c.mount("--tls-ca", c.file("tls/ca.pem"), "--tls-cert", c.file("tls/client.pem"), "--tls-key", c.file("tls/client.key"), "operator")
		s.bash(`mkdir operator/topics/refusals; echo first > operator/topics/refusals/append`)
		fails(`head -c 5000000 /dev/zero > operator/topics/refusals/append`, "File too large", "4194304")

		c.mount("--credentials", c.file("reader.credentials"), "reader")
		fails(`seq 3 > reader/topics/refusals/append`, "Permission denied", "broker-a denies this")
		fails(`mkdir reader/topics/refused`, "Permission denied")
		s.unmount("reader")
		c.mount("--credentials", "wrong.credentials", "wrong")
		fails(`seq 3 > wrong/topics/refusals/append`, "Permission denied", "broker-a denies this")
		fails(`cat wrong/topics/refusals/messages`, "Permission denied")
		shown += s.bash(`cat wrong/status operator/status`)
		s.unmount("wrong")

		if got := s.bash(`echo second > operator/topics/refusals/append; sort operator/topics/refusals/messages`); got != "first\nsecond\n" {
			t.Errorf("the topic has %q", got)
		}
		s.unmount("operator")
		for _, secret := range []string{c.credential("operator", "secretKey"), c.credential("reader", "secretKey"), "not-the-secret"} {
			if strings.Contains(shown, secret) {
				t.Errorf("a secret is shown in:\n%s", shown)
			}
		}
	})
}

//go:build rocketmq

package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestClusterIsSharedWithJava(t *testing.T) {
	eachCluster(t, func(t *testing.T, s *sandbox, c *testCluster) { shareWithJava(t, s, c, "broker-b") })
}

func TestClusterIsSharedWithJavaUnderACL(t *testing.T) {
	eachGuardedCluster(t, func(t *testing.T, s *sandbox, c *testCluster) { shareWithJava(t, s, c, "broker-a") })
}

func TestClusterIsSharedWithJavaAtDefaults(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) { shareWithJava(t, s, c, "broker-a") })
}

func shareWithJava(t *testing.T, s *sandbox, c *testCluster, broker string) {
	c.createTopicOn("to-java", 1, broker)
	c.createTopicOn("from-java", 1, broker)
	c.mount("mnt")
	javaReadsOurs(t, s, c, broker)
	weReadJavas(t, s, c, broker)
	s.unmount("mnt")
}

// gist is what both sides must agree on.
type gist struct {
	ID, Body, Tag, Keys, Region string
	Offset                      int64
}

// gistsIn reads a file of the JSON tree.
func gistsIn(s *sandbox, path string) (gists []gist) {
	s.must(json.Unmarshal([]byte(s.bash(`jq -s 'map({id, body, tag, offset, keys: .keys | join(" "), region: .properties.region})' "$1"`, path)), &gists))
	return gists
}

func javaReadsOurs(t *testing.T, s *sandbox, c *testCluster, broker string) {
	s.bash(`cd mnt/topics/to-java
		printf 'one\ntwo\n' > append
		echo '{"body":"茶","tag":"hot","keys":["tea-1","tea-2"],"properties":{"region":"北"}}' > ../../json/topics/to-java/append
		seq 20000 > inbox/numbers.txt`)
	want := []gist{{Body: "one"}, {Body: "two"}, {Body: "茶", Tag: "hot", Keys: "tea-1 tea-2", Region: "北"}, {Body: s.bash(`seq 20000`), Keys: "numbers.txt"}}
	ours := gistsIn(s, "mnt/json/topics/to-java/messages")
	for i := range min(len(want), len(ours)) {
		want[i].Offset, want[i].ID = int64(i), ours[i].ID
	}
	var got []gist
	for _, m := range c.consume(consuming{Group: "java-all", Topic: "to-java"}) {
		got = append(got, gist{m.ID, string(m.Body), m.Properties["TAGS"], m.Properties["KEYS"], m.Properties["region"], m.Offset})
	}
	if diff := cmp.Diff(want, got) + cmp.Diff(want, ours); diff != "" {
		t.Fatalf("the Java client, and the mount:\n%.3000s", diff)
	}
	if hot := c.consume(consuming{Group: "java-hot", Topic: "to-java", Tags: "hot"}); len(hot) != 1 || hot[0].Offset != 2 {
		t.Errorf("the tag hot gives %v", hot)
	}
	for command, want := range map[string]string{
		"queryMsgByKey -t to-java -k tea-2":                            strings.TrimSpace(s.bash(`jq -r .properties.UNIQ_KEY mnt/json/topics/to-java/keys/tea-2`)),
		"printMsg -t to-java -s hot":                                   "BODY: 茶",
		"printMsgByQueue -t to-java -i 0 -p true -d true -a " + broker: "BODY: two",
	} {
		if c.shared.guarded && c.version == "4" && strings.HasPrefix(command, "queryMsgByKey") {
			continue // its client signs a field that its broker leaves out of the signature
		}
		if got := c.admin(strings.Fields(command)...); !strings.Contains(got, want) {
			t.Errorf("mqadmin %s lacks %q:\n%s", command, want, got)
		}
	}
}

func weReadJavas(t *testing.T, s *sandbox, c *testCluster, broker string) {
	var want []gist
	var uniqKey string
	send := func(request producing, bodies ...string) {
		for _, body := range bodies {
			request.Messages = append(request.Messages, outgoing{
				Topic: "from-java", Broker: broker, Body: []byte(body), Tag: "java", Keys: []string{"from-java"}, Properties: map[string]string{"region": "南"},
			})
		}
		for i, m := range c.produceWith(request) {
			want, uniqKey = append(want, gist{m.ID, bodies[i], "java", "from-java", "南", m.Offset}), m.UniqKey
		}
	}
	send(producing{Batch: true}, "a", "b", "c")
	for _, codec := range []string{"ZLIB", "LZ4", "ZSTD"} {
		send(producing{Codec: codec}, strings.Repeat(codec, 5000))
	}
	send(producing{}, "last")
	c.admin("sendMessage", "-t", "from-java", "-b", broker, "-i", "0", "-p", "by hand", "-k", "from-mqadmin")

	c.eventually("the broker has indexed them", func() bool { return s.bash(`cat mnt/topics/from-java/keys/from-mqadmin || true`) == "by hand\n" })
	for _, path := range []string{"topics/from-java/tags/java", "keys/from-java", fmt.Sprint("topics/from-java/queues/0/at/..", len(want)-1)} {
		if diff := cmp.Diff(want, gistsIn(s, "mnt/json/"+path)); diff != "" {
			t.Errorf("%s:\n%.3000s", path, diff)
		}
	}
	if got := s.bash(`cat "mnt/ids/$1" "mnt/ids/$2"; tail -n 1 mnt/topics/from-java/messages`, want[1].ID, uniqKey); got != "blastby hand\n" {
		t.Errorf("two ids and the last line give %q", got)
	}
}

//go:build rocketmq

package integration

import (
	"os"
	"strings"
	"testing"
)

func TestClusterTakesOverAStoreByTheManual(t *testing.T) {
	page, err := os.ReadFile("../docs/cluster.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## Moving a store to a cluster\n")
	recipe := codeBlock.FindStringSubmatch(section)[1]
	eachCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		s.mount("--queues", "2", "mq")
		s.bash(`cd mq; mkdir topics/moved topics/moved-empty
			seq 5 > topics/moved/queues/0/append; rm topics/moved/queues/0/messages
			seq 6 3000 > topics/moved/queues/0/append
			printf '\nlast\n' > topics/moved/queues/1/append
			echo '{"body":"茶","tag":"rush","keys":["moved-1"],"properties":{"table":"4"},"born":"2020-01-02T03:04:05Z"}' > json/topics/moved/queues/1/append
			head -c 300000 /dev/urandom > topics/moved/queues/1/inbox/noise.bin
			mkdir -p groups/movers/moved; printf '0 2990\n1 2\n' > groups/movers/moved/offset`)
		c.mount("cluster")
		s.bash(recipe)
		s.bash(`kept() { jq -c '[.born, .tag, .keys, .properties.table, .body, .body_base64]' "$1/messages"; }
			for n in 0 1; do cmp <(kept mq/json/topics/moved/queues/$n) <(kept cluster/json/topics/moved/queues/broker-a.$n); done
			cmp <(sort -z mq/groups/movers/moved/pending/*) <(sort -z cluster/groups/movers/moved/pending/*)`)
		if got := s.bash(`cat cluster/groups/movers/moved/lag cluster/topics/moved/keys/moved-1 cluster/topics/moved-empty/messages`); got != "12\n茶\n" {
			t.Errorf("the cluster has %q", got)
		}
	})
}

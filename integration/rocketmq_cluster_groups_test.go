//go:build rocketmq

package integration

import (
	"cmp"
	"slices"
	"strings"
	"testing"
)

// groupShell gives scripts settles, which waits for a command's output, has, which waits for a line in a file, and refused, which expects an errno's text.
const groupShell = `
settles() { local want=$1 end=$((SECONDS + 20)); shift; until [ "$("$@" 2>&1 | xargs)" = "$want" ]; do ((SECONDS < end)) || { echo "$*: $("$@" 2>&1), not $want" >&2; return 1; }; sleep 0.05; done; }
refused() { local want=$1 said; shift; if said=$("$@" 2>&1) || [[ $said != *"$want"* ]]; then echo "$*: $said, not $want" >&2; return 1; fi; }
has() { local end=$((SECONDS + 20)); until grep -qE "$1" "$2"; do ((SECONDS < end)) || { echo "no $1 in $2: $(cat "$2")" >&2; return 1; }; sleep 0.05; done; }
put() { echo "$1" > "$2"; }
z=0000000000000000000
`

type listening struct {
	Group   string `json:"group"`
	Topic   string `json:"topic"`
	Namesrv string `json:"namesrv"`
	Await   int    `json:"await"`
	Stop    bool   `json:"stop"`
	Pop     bool   `json:"pop"` // as the broker's setConsumeMode says
	Orderly bool   `json:"orderly"`
	Hold    string `json:"hold,omitempty"` // a body that stays in flight until Release or Stop
	Release bool   `json:"release"`
}

// listen returns the sorted bodies that a group's Java push consumer has had since the last call.
func (c *testCluster) listen(request listening) string {
	c.t.Helper()
	request.Namesrv = cmp.Or(request.Namesrv, c.nameServer)
	var bodies []string
	for _, m := range c.call(driverRequest{Listen: &request}).Received {
		bodies = append(bodies, string(m.Body))
	}
	slices.Sort(bodies)
	return strings.Join(bodies, " ")
}

func TestClusterGroupHasOneMountAtATime(t *testing.T) {
	eachCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.mount("a")
		c.mount("b")
		const names = groupShell + `A=a/groups/turns/turns B=b/groups/turns/turns; `
		s.bash(names + `
			mkdir a/topics/turns; mkdir -p $A
			printf 'a%d\n' 0 1 2 3 > a/topics/turns/queues/broker-a.0/append
			echo b0 > a/topics/turns/queues/broker-b.0/append
			settles 5 cat $B/lag
			rm $A/pending/broker-a.0-${z}0 $A/pending/broker-a.0-${z}3
			mv $A/pending/broker-a.0-${z}1 $A/claimed/job
			settles 'broker-a.0 1 broker-b.0 0' cat $B/offset
			settles 'a1 a2 a3 b0' grep -h . $B/pending/*
			refused busy rm $B/pending/broker-b.0-${z}0
			refused busy cat $B/consume
			refused busy put end $B/offset
			refused busy rmdir $B
			grep -P "EBUSY\tthe mount \"$(hostname)@mqfs-" b/errors`)

		s.crash("a")
		c.mount("a")
		s.bash(names + `
			refused busy cat $B/consume
			tail -n 1 b/errors | grep 'lapse within a minute'
			[ "$(sort $A/consume | xargs)" = 'a1 a2 b0' ]
			settles '' put 'broker-a.0 2' $B/offset
			settles 'a2 a3' grep -h . $A/pending/broker-a.0-${z}{2,3}
			refused busy cat $A/consume`)

		s.unmount("b")
		s.bash(names + `
			[ "$(xargs < $A/consume)" = 'a2 a3' ]
			rmdir $A; [ -z "$(ls a/groups/turns)" ]
			mkdir $A; [ $(cat $A/lag) = 5 ]
			rm -r a/groups/turns; [ ! -e a/groups/turns ]
			mkdir a/groups/turns; [ -z "$(ls a/groups/turns)" ]`)
	})
}

func TestClusterGroupYieldsToJava(t *testing.T) {
	eachCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("beside", 1, "broker-b")
		c.mount("mnt")
		s.mount(append(c.flags(), "watcher")...)
		const names = groupShell + `G=mnt/groups/beside/beside; `
		s.bash(names + `
			seq 0 3 > mnt/topics/beside/append; mkdir -p $G
			rm $G/pending/0-${z}0; mv $G/pending/0-${z}1 $G/claimed/job
			settles 3 cat watcher/groups/beside/beside/lag`)

		if got := c.listen(listening{Group: "beside", Topic: "beside", Await: 3}); got != "1 2 3" {
			t.Errorf("the push consumer got %q", got)
		}
		s.bash(names + `
			settles '' ls $G/claimed
			grep 'stopped consuming.*listening-beside' mnt/errors
			refused busy cat $G/consume
			refused busy put start $G/offset
			refused busy rmdir $G`)
		c.listen(listening{Group: "beside", Topic: "beside", Stop: true})
		s.bash(names + `
			settles 0 cat $G/lag
			echo 4 > mnt/topics/beside/append
			settles 4 cat $G/consume
			[ "$(ls mnt/groups/beside)" = beside ]`)
		s.unmount("mnt")

		// RocketMQ 5 takes no offset after a reset until the group has pulled.
		c.admin("resetOffsetByTime", "-g", "beside", "-t", "beside", "-s", "0", "-f", "true")
		c.mount("mnt")
		s.bash(names + `[ "$(xargs < $G/consume)" = '0 1 2 3 4' ]`)
		s.unmount("mnt")
		if progress := c.admin("consumerProgress", "-g", "beside"); !strings.Contains(progress, "Diff Total: 0") {
			t.Errorf("after the reset: %s", progress)
		}
	})
}

func TestClusterGroupOutlivesAMaster(t *testing.T) {
	eachClusterAlone(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.mount("--timeout", "5s", "mnt")
		const names = groupShell + `G=mnt/groups/halved/halved; `
		s.bash(names + `
			mkdir mnt/topics/halved; mkdir -p $G
			for b in a b; do printf "$b%d\n" 0 1 2 > mnt/topics/halved/queues/broker-$b.0/append; done
			rm $G/pending/broker-a.0-${z}1`)
		c.awaitReplica("halved")
		s.unmount("mnt")

		c.killServer("broker-a")
		c.mount("--timeout", "5s", "mnt")
		s.bash(names + `
			refused 'Host is down' bash -c "cat $G/consume > got"
			[ "$(xargs < got)" = 'b0 b1 b2' ]
			settles 'a0 a2' grep -h . $G/pending/*
			refused 'Host is down' rm $G/pending/broker-a.0-${z}0
			refused 'Host is down' put start $G/offset
			refused 'Host is down' rmdir $G
			cat $G/follow > followed 2>&1 < /dev/null & echo $! > follower`)
		c.startServers()
		s.bash(names + `settles 'a0 a2' cat followed; kill $(cat follower); settles 0 cat $G/lag`)
	})
}

func TestClusterGroupPassesTheHolesOfACompactedTopic(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createCompacted("sparse")
		c.mount("mnt")
		c.produceKeyed("sparse", "", "a", "", "b", "")
		s.bash(groupShell + `G=mnt/groups/sparse/sparse
			settles '1 3' cat mnt/topics/sparse/messages; mkdir -p $G
			has '^mqfs_group_lag_messages.*group="sparse".* [3-5]$' mnt/metrics.prom
			[ $(cat $G/lag) = 2 ]; [ $(ls $G/pending | wc -l) = 2 ]; [ $(tail -n 1 mnt/topics/sparse/status | cut -f 4) = 2 ]
			[ "$(xargs < $G/consume)" = '1 3' ]; [ $(cat $G/lag) = 0 ]`)
	})
}

// RocketMQ 5 does not tell such a user the clients, and that must not hide the rest.
func TestClusterGroupStatusForAUserWhoMayOnlySubscribe(t *testing.T) {
	eachGuardedCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("watched", 1, "broker-a")
		c.mount("mnt")
		s.mount(append(c.flags(), "--credentials", c.file("reader.credentials"), "reader")...)
		s.bash(groupShell + `G=groups/watched/watched
			seq 2 > mnt/topics/watched/append; mkdir -p mnt/$G
			has '^lag: +2$' reader/$G/status; has '^clients: +0$' mnt/$G/status
			has '^clients: +(0$|unknown .*denies)' reader/$G/status`)
	})
}

//go:build rocketmq

package integration

import (
	wire "encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

func TestClusterGroupsStayInTheirCluster(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.startOtherCluster()
		c.createTopicOn("spanning", 1, "broker-a", "broker-x")
		c.createTopicOn("abroad", 1, "broker-x")
		c.createTopicOn("%RETRY%namesake", 1, "broker-x")
		c.mount("here")
		c.mount("--cluster", "OtherCluster", "there")
		s.mount("--namesrv", c.addressOf("namesrv-1"), "--writable", "--state", "both.state", "both")
		has := func(broker, group string) bool {
			return s.bash(`grep -s "\"$2\":" "$1" || true`, c.file(broker+"/store/config/subscriptionGroup.json"), group) != ""
		}
		s.bash(`mkdir here/groups/namesake`)
		if !has("broker-a", "namesake") || has("broker-x", "namesake") {
			t.Fatal("the group is not in DefaultCluster alone")
		}
		s.bash(groupShell + `
			refused 'Invalid argument' mkdir both/groups/nowhere; grep -e --cluster both/errors
			refused 'not permitted' mkdir here/groups/namesake/abroad; grep OtherCluster here/errors
			seq 3 > there/topics/spanning/queues/broker-x.0/append
			echo '{"body":"retry","properties":{"RETRY_TOPIC":"spanning"}}' > there/json/topics/%RETRY%namesake/append
			mkdir -p there/groups/namesake/{abroad,spanning}
			echo 'broker-x.0 1' > there/groups/namesake/spanning/offset
			[ -z "$(ls here/groups/namesake)" ]
			settles '' mkdir here/groups/namesake/spanning
			H=here/groups/namesake/spanning
			refused 'not permitted' put 'broker-x.0 2' $H/offset
			echo a > here/topics/spanning/queues/broker-a.0/append
			settles '' put end $H/offset; settles 'broker-a.0 1 broker-x.0 1' cat $H/offset
			echo force 2h > $H/offset; settles 'broker-a.0 0 broker-x.0 1' cat $H/offset
			settles retry cat here/topics/%RETRY%namesake/messages; has '^retries: +0 ' $H/status
			rm -r here/groups/namesake; [ ! -e here/groups/namesake ]
			[ "$(ls there/groups/namesake | xargs)" = 'abroad spanning' ]
			settles 4 cat there/groups/namesake/spanning/lag`)
		if has("broker-a", "namesake") || !has("broker-x", "namesake") {
			t.Error("the group has not gone from DefaultCluster alone")
		}
	})
}

func TestClusterRefusesALongGroupName(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.mount("mnt")
		s.bash(groupShell+`
			refused 'Invalid argument' mkdir mnt/groups/$1x; [ ! -e mnt/groups/$1x ]
			grep 'has 121 bytes, and broker-a takes at most 120' mnt/errors
			mkdir mnt/groups/$1; rmdir mnt/groups/$1`, strings.Repeat("n", 120))
	})
}

// wantResent waits for a dead letter, which must look like a message of its topic at its first attempt.
func (c *testCluster) wantResent(request listening, body string) {
	c.t.Helper()
	request.Await = 1
	got := c.call(driverRequest{Listen: &request}).Received
	if m := got[0]; len(got) != 1 || string(m.Body) != body || m.Topic != request.Topic || m.Reconsumes != 0 || m.Properties["KEYS"] != "k" {
		c.t.Errorf("the consumer got %.300v", fmt.Sprintf("%+v", got))
	}
}

func (c *testCluster) wantHeard(request listening, want string) {
	c.t.Helper()
	request.Await = len(strings.Fields(want))
	if got := c.listen(request); got != want {
		c.t.Fatalf("the consumer of %s got %q, not %q", request.Group, got, want)
	}
}

func TestClusterOnCallWithAPushConsumer(t *testing.T) { eachCluster(t, onCallWithAPushConsumer) }
func TestClusterOnCallWithAPushConsumerAtDefaults(t *testing.T) {
	eachDefaultCluster(t, onCallWithAPushConsumer)
}

func onCallWithAPushConsumer(t *testing.T, s *sandbox, c *testCluster) {
	c.createTopicOn("oncall", 1, "broker-a")
	c.createTopicOn("oncall-too", 1, "broker-a")
	c.mount("mnt")
	s.mount(append(c.flags(), "watcher")...)
	const names = groupShell + `G=mnt/groups/oncall/oncall W=watcher/groups/oncall/oncall; `
	compressed := strings.Repeat("d", 5000)
	c.produce(outgoing{Topic: "oncall", Body: []byte(compressed), Keys: []string{"k"}, Properties: map[string]string{"p": "v"}})
	c.consume(consuming{Group: "oncall", Topic: "oncall", SendBack: -1})

	// Each topic's lag has its own share of the group's retries.
	s.bash(`printf 'r%d\n' 1 2 > mnt/topics/oncall/append; echo r3 > mnt/topics/oncall-too/append`)
	c.consume(consuming{Group: "oncall", Topic: "oncall", SendBack: 1})
	c.consume(consuming{Group: "oncall", Topic: "oncall-too", SendBack: 1})
	s.bash(names + `
		settles '2 1' cat $W/lag $W-too/lag
		has '^mqfs_group_lag_messages.*group="oncall",topic="oncall"} 2$' mnt/metrics.prom
		has '^mqfs_group_retry_messages.*group="oncall",topic="oncall-too"} 1$' mnt/metrics.prom
		for line in 'retries: +2 ' 'oldest: +[0-9]' 'dead: +1$' 'clients: +0$'; do has "^$line" $W/status; done`)
	s.mount("--read-only", "--config", c.file("broker-a/server.conf"), "store")
	s.bash(names + `has '^lag: +2$' store/groups/oncall/oncall/status; has '^inflight: unknown' store/groups/oncall/oncall/status`)
	s.unmount("store")

	java := listening{Group: "oncall", Topic: "oncall", Hold: "held"}
	s.bash(`echo held > mnt/topics/oncall/append`)
	c.wantHeard(java, "held r1 r2 r3")
	s.bash(names + `
		has '^client: +[^ ]*listening-oncall[^ ]* at 127.0.0.1:[0-9]+: pull, 1 in flight, queues broker-a.0$' $W/status
		for line in 'lag: +1$' 'inflight: 1$' 'retries: +0 ' 'clients: +1$' 'queue: +broker-a.0 at 3 of 4$'; do has "^$line" $W/status; done
		refused busy mv $G/dead/* $G/pending/; tail -n 1 mnt/errors | grep retry/
		refused Read-only mv $W/dead/* $W/retry/
		mv $G/dead/* $G/retry/
		[ -z "$(ls $G/dead)" ]; [ $(ls $W/dead | wc -l) = 1 ]`)
	java.Release = true
	c.wantResent(java, compressed)

	s.bash(names + `
		settles 0 cat $W/lag
		refused busy put start $G/offset; tail -n 1 mnt/errors | grep 'echo force 2h'
		refused busy bash -c "printf start > $G/offset"
		refused Read-only put 'force start' $W/offset`)
	if c.version == "4" {
		s.bash(names + `refused Invalid put 'force 0 3' $G/offset; tail -n 1 mnt/errors | grep 'only by time'; echo force 2h > $G/offset`)
		c.wantHeard(java, compressed+" held r1 r2")
	} else { // the next message ends the consumer's long poll
		s.bash(names + `echo force 0 2 > $G/offset; echo next > mnt/topics/oncall/append`)
		c.wantHeard(java, "held next r2")
	}
	java.Stop = true
	c.listen(java)
}

func TestClusterResendsToAnOrderlyConsumer(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("inorder", 1, "broker-a")
		c.mount("mnt")
		const names = groupShell + `G=mnt/groups/inorder/inorder; `
		s.bash(names + `printf '%s\n' early late alive > mnt/topics/inorder/keys/k; mkdir -p $G; mv $G/pending/*[01]-k $G/dead/`)
		// RocketMQ 5 turns a copy back while the group has any queue locked, here in another topic.
		s.bash(names + `O=mnt/groups/inorder/inorder-too
			mkdir mnt/topics/inorder-too $O; echo job > mnt/topics/inorder-too/append; mv $O/pending/* $O/claimed/job
			refused 'mv: cannot' mv $G/dead/*1-k $G/retry/; grep 'EBUSY.*back in dead/' mnt/errors
			settles 'early late' grep -rh . $G/dead; [ -e $G/dead/*2-k ]
			rmdir $O`)
		// With nobody online the copy waits in the retry topic. The mount's own locks must not turn it back.
		s.bash(names + `mv $G/dead/*0-k $G/retry/; has '^retries: +1 ' $G/status; [ "$(cat $G/dead/*)" = late ]`)
		java := listening{Group: "inorder", Topic: "inorder", Orderly: true}
		c.wantHeard(java, "alive early")
		s.bash(names + `has '^client: .*: pull, orderly,' $G/status; mv $G/dead/* $G/retry/; [ -z "$(ls $G/dead)" ]`)
		java.Stop = true
		c.wantHeard(java, "late")
	})
}

// pop takes one message as a client does that sends no heartbeats, and never acknowledges it.
func (c *testCluster) pop(group, topic string, invisible time.Duration) {
	c.t.Helper()
	header, err := json.Marshal(map[string]any{"code": 200050, "language": "GO", "version": 413, "extFields": map[string]string{
		"consumerGroup": group, "topic": topic, "queueId": "-1", "maxMsgNums": "1", "initMode": "0", "pollTime": "20000",
		"invisibleTime": fmt.Sprint(invisible.Milliseconds()), "bornTime": fmt.Sprint(time.Now().UnixMilli()),
	}})
	c.check(err)
	conn, err := net.Dial("tcp", c.address)
	c.check(err)
	defer func() { _ = conn.Close() }()
	c.check(conn.SetDeadline(time.Now().Add(jvmLimit)))
	c.check(wire.Write(conn, wire.BigEndian, [2]uint32{uint32(4 + len(header)), uint32(len(header))}))
	_, err = conn.Write(header)
	c.check(err)
	var sizes [2]uint32
	c.check(wire.Read(conn, wire.BigEndian, &sizes))
	reply, err := io.ReadAll(io.LimitReader(conn, int64(sizes[1])))
	if c.check(err); !strings.Contains(string(reply), `"code":0,`) {
		c.t.Fatalf("the POP got %s", reply)
	}
}

func TestClusterGroupYieldsToPop(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("popped", 1, "broker-a")
		c.mount("mnt")
		const names = groupShell + `G=mnt/groups/popped/popped; `
		s.bash(names + `printf '%s\n' one two > mnt/topics/popped/append; mkdir -p $G; mv $G/pending/*1 $G/claimed/job`)
		c.pop("popped", "popped", time.Second)
		s.bash(names + `
			settles '' ls $G/claimed; grep 'stopped consuming.*POP consumer' mnt/errors
			refused busy cat $G/consume
			refused busy put end $G/offset
			refused busy rmdir $G
			refused busy rm -r mnt/groups/popped
			for line in 'client: +unnamed: pop' 'inflight: unknown' 'retries: +1 ' 'lag: +2$'; do has "^$line" $G/status; done`)

		// A push consumer in POP mode tells its queues, and reads the group's own retry topic too.
		c.admin("setConsumeMode", "-b", c.address, "-t", "popped", "-g", "popped", "-m", "POP", "-q", "1")
		java := listening{Group: "popped", Topic: "popped", Pop: true, Hold: "two"}
		c.wantHeard(java, "one two")
		s.bash(names + `has '^client: .*listening-popped.*: pop, 1 in flight, queues broker-a.\*$' $G/status`)
		java.Stop = true
		c.listen(java)
	})
}

func TestClusterLagCountsPopRetriesUnderTheirSecondName(t *testing.T) {
	eachDefaultClusterAlone(t, func(t *testing.T, s *sandbox, c *testCluster) {
		set := func(value string) {
			c.admin("updateBrokerConfig", "-b", c.address, "-k", "enableRetryTopicV2", "-v", value)
		}
		set("true")
		defer set("false")
		c.createTopicOn("plus", 1, "broker-a")
		c.mount("mnt")
		s.bash(`echo one > mnt/topics/plus/append; mkdir -p mnt/groups/plus/plus`)
		c.pop("plus", "plus", time.Second)
		s.bash(groupShell + `
			has '^retries: +1 ' mnt/groups/plus/plus/status; has '^oldest: +[0-9]' mnt/groups/plus/plus/status
			[ "$(cat mnt/topics/%RETRY%plus+plus/messages mnt/groups/plus/plus/lag | xargs)" = 'one 1' ]`)
	})
}

func TestClusterGroupYieldsBehindAProxy(t *testing.T) {
	eachDefaultCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.startProxy()
		c.createTopicOn("behind", 1, "broker-a")
		c.mount("mnt")
		const names = groupShell + `R=mnt/groups/remoting/behind G=mnt/groups/grpc/behind; `
		s.bash(names + `echo first > mnt/topics/behind/append; mkdir -p $R $G`)

		java := listening{Group: "remoting", Topic: "behind", Namesrv: c.addressOf("proxy")}
		c.wantHeard(java, "first")
		s.bash(names + `
			has '^client: .*listening-remoting.* behind the proxy .*: pull, queues unknown' $R/status
			refused busy cat $R/consume; tail -n 1 mnt/errors | grep 'listening-remoting.*behind the proxy'
			refused busy rmdir $R`)
		java.Stop = true
		c.listen(java)
		s.bash(names + `settles '' put start $R/offset; settles first cat $R/consume`)

		c.admin("updateSubGroup", "-b", c.address, "-g", "grpc", "-r", "1", "-p", `{"type":"CUSTOMIZED","customizedRetryPolicy":{"next":[1000,1000,1000]}}`)
		consumer := c.consumeByGRPC("grpc", "behind")
		c.awaitLine(consumer, "first at attempt 1")
		s.bash(names + `refused busy cat $G/consume; echo poison > mnt/topics/behind/append`)
		c.awaitLine(consumer, "poison at attempt 2")
		s.bash(names + `
			has '^client: .* behind the proxy .*: pop, queues unknown' $G/status; has '^dead: +1$' $G/status
			mkdir mnt/groups/grpc_behind; refused busy mv $G/dead/* $G/retry/; rmdir mnt/groups/grpc_behind
			mv $G/dead/* $G/retry/; [ ! -e mnt/groups/grpc_behind ]`)
		c.awaitLine(consumer, "poison at attempt 1")
		s.bash(names + `echo force start > $G/offset; echo next > mnt/topics/behind/append`)
		c.awaitLine(consumer, "first at attempt 1")
	})
}

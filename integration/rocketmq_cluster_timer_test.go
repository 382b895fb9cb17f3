//go:build rocketmq

package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"mqfs/backend"
)

// The harness has turned off the timer of version 5, and version 4 has none.
func TestClusterWithoutATimerRefusesDelays(t *testing.T) {
	eachCluster(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("no-timer", 1, "broker-b")
		c.mount("mnt")
		why := map[string]string{"4": "broker-b runs RocketMQ 4", "5": "the timer of broker-b is off"}[c.version]
		c.wantRefusal("topics/no-timer/after/1s", "a", syscall.ENOTSUP, why)
		c.wantRefusal("json/topics/no-timer/append", `{"body":"a","deliver_at":"1s"}`, syscall.ENOTSUP, why)
		if got := s.bash(`cd mnt/topics/no-timer; cat messages; ls | grep -x -e append -e scheduled`); got != "append\n" {
			t.Errorf("the topic has %q", got)
		}
	})
}

func TestClusterDelaysByTheBrokersTimer(t *testing.T) {
	guardedClusters.each(t, true, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("timed", 1, "broker-a")
		// A broker that denies its settings still tells its version.
		s.bash(`printf 'accessKey=stranger\nsecretKey=not-the-secret\n' > "$1"`, c.file("stranger.credentials"))
		_, err := c.backEndAs("stranger").Capabilities().Timer(t.Context(), backend.Queue{Topic: "timed"}, backend.Delay{For: 100 * 24 * time.Hour})
		if want := map[string]error{"4": backend.ErrNoTimer}[c.version]; !errors.Is(err, want) {
			t.Errorf("with hidden settings: %v", err)
		}
		if c.version == "4" {
			return
		}
		c.mount("off")
		s.bash(`! echo a > off/topics/timed/after/1s && grep -q 'the timer of broker-a is off' off/errors`)
		c.setTimer(true)
		defer c.setTimer(false)
		c.mount("mnt")
		c.wantRefusal("topics/timed/after/4d", "a", syscall.EINVAL, "at most 72h")
		c.checkDelivery()
		c.checkWaitingID()

		c.setTimer(false) // which the mount does not know yet, so it is the broker that refuses
		c.wantRefusal("topics/timed/after/1s", "a", syscall.ENOTSUP, "the timer of broker-a is off")
	})
}

// setTimer is for a test that has the cluster to itself.
func (c *testCluster) setTimer(on bool) {
	c.admin("updateBrokerConfig", "-b", c.address, "-k", "timerWheelEnable", "-v", fmt.Sprint(on))
}

// wantRefusal writes a line to a file in mnt, and checks the errno and the words in errors.
func (c *testCluster) wantRefusal(path, line string, errno syscall.Errno, why string) {
	c.t.Helper()
	err := os.WriteFile(c.s.path("mnt/"+path), []byte(line+"\n"), 0o600)
	if said := c.s.bash(`grep -F "$1" mnt/errors || true`, path); !errors.Is(err, errno) || !strings.Contains(said, why) {
		c.t.Errorf("%s: %v, and errors has %q", path, err, said)
	}
}

// checkDelivery has each body say when it is due, in milliseconds, and compares that with the time at which it joined the topic.
func (c *testCluster) checkDelivery() {
	c.s.bash(`cd mnt; due=$(($(date +%s%3N) + 2000)); at=$(date -d @${due%???}.${due: -3} +%FT%T.%3NZ)
		printf '%s\n' "$due first" "$due second" > topics/timed/after/2s
		printf %s "$due unfinished" > topics/timed/after/2s
		echo "0 past" > topics/timed/after/2001-02-03T04:05
		cat > json/topics/timed/append <<- END
			{"body":"$due keyed","deliver_at":"$at","keys":["k1","k2"],"tag":"red"}
			{"body":"$due stale","deliver_at":"2s","properties":{"DELAY":"1","TIMER_DELAY_SEC":"0","TIMER_OUT_MS":"1"}}
		END
		until (($(wc -l < topics/timed/messages) >= 6)); do sleep 0.1; done`)
	got := c.s.bash(`jq -r '(.body | split(" ")) as [$due, $name] | (.stored | (.[:19] + "Z" | fromdate) * 1000 + (.[20:23] | tonumber)) as $joined
		| [$name, .keys[], (.tag | select(. != "")), if $joined < ($due | tonumber) then "early" else empty end] | join(" ")' mnt/json/topics/timed/messages | sort`)
	if want := "first\nkeyed k1 k2 red\npast\nsecond\nstale\nunfinished\n"; got != want {
		c.t.Errorf("the topic has\n%swant\n%s", got, want)
	}
}

// checkWaitingID looks for a message as the recovery of drafts does.
func (c *testCluster) checkWaitingID() {
	c.s.bash(`mkdir mnt/topics/untimed; echo '{"body":"a","properties":{"UNIQ_KEY":"SENT"}}' > mnt/json/topics/timed/after/1h`)
	b := c.backEnd()
	has := func(topic, id string) bool {
		found, err := b.HasKey(c.t.Context(), backend.KeyQuery{Topic: topic, Keys: []string{id}, Unique: true})
		c.check(err)
		return found
	}
	c.eventually("the id of a message that waits is found", func() bool { return has("timed", "SENT") })
	if has("timed", "UNSENT") || has("untimed", "SENT") {
		c.t.Error("it is found under another id or topic")
	}
}

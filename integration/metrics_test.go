package integration

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

// expectMetrics checks a mount's metrics.prom with promtool, and compares samples, which are named without their mount label.
func expectMetrics(s *sandbox, dir string, want map[string]float64) (got map[string]float64) {
	got = map[string]float64{}
	for line := range strings.Lines(s.bash(`promtool check metrics < "$1/metrics.prom"; grep -v '^#' "$1/metrics.prom"`, dir)) {
		gap := strings.LastIndexByte(line, ' ')
		name, labels, _ := strings.Cut(line[:gap], "{")
		if _, others, ok := strings.Cut(labels, `",`); ok {
			name += "{" + others
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[gap:]), 64)
		s.must(err)
		got[strings.TrimPrefix(name, "mqfs_")] = value
	}
	for name, value := range want {
		if found, ok := got[name]; !ok || found != value {
			s.t.Fatalf("%s is not %v in %v", name, value, got)
		}
	}
	return got
}

func needPromtool(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("CI needs promtool: %v", err)
	} else if err != nil {
		t.Skip(err)
	}
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	needPromtool(t)
	s := newSandbox(t)
	s.mount("mnt")
	idle := expectMetrics(s, "mnt", map[string]float64{
		"in_messages_total": 0, `refusals_total{errno="EINVAL"}`: 0, "stopped": 0, "read_only": 0, "complete": 1,
	})

	s.bash(`cd mnt; mkdir -p topics/t groups/quick/t
		seq 100 > topics/t/append
		cat groups/quick/t/consume > /dev/null
		! cat topics/t/queues/0/at/1..x 2> /dev/null`)
	const slow, quick = `group_lag_messages{group="slow",topic="t"}`, `group_lag_messages{group="quick",topic="t"}`
	got := expectMetrics(s, "mnt", map[string]float64{
		"in_messages_total": 100, "out_messages_total": 100, quick: 0, `topic_messages{topic="t"}`: 100,
	})
	if got["in_bytes_total"] != got["log_bytes"] || got["out_bytes_total"] != got["log_bytes"] || got["log_bytes"] == 0 ||
		got["sync_duration_seconds_count"] <= idle["sync_duration_seconds_count"] || got[`refusals_total{errno="EINVAL"}`] == 0 ||
		got["disk_used_bytes"] == 0 || got["disk_size_bytes"] < got["disk_used_bytes"]+got["disk_available_bytes"] {
		t.Errorf("implausible: %v", got)
	}

	s.bash(`mkdir -p mnt/groups/slow/t`) // only now, as telling the age of its oldest message is a read too
	expectMetrics(s, "mnt", map[string]float64{slow: 100})

	s.bash(`rm mnt/topics/t/queues/0/messages; echo tea > mnt/topics/t/append`)
	after := map[string]float64{
		slow: 1, `group_lost_messages{group="slow",topic="t"}`: 100, `topic_messages{topic="t"}`: 1, `topic_stored_messages_total{topic="t"}`: 101,
	}
	expectMetrics(s, "mnt", after)
	s.unmount("mnt")

	const awkward = "a \"b\\\n茶\xff"
	s.mount("--read-only", awkward)
	after["read_only"] = 1
	expectMetrics(s, awkward, after)
	s.bash(`grep -qF "$2" "$1/metrics.prom"`, awkward, `/a \"b\\\n茶`+"\uFFFD"+`"} 1`)
}

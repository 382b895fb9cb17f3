package integration

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"mqfs/layout"
)

var benchLines = flag.Int64("lines", 5_000_000, "how many 100-byte lines BenchmarkAppend writes")

// BenchmarkAppend times a synced cat into append against dd of as many bytes as the records and queue entries hold.
func BenchmarkAppend(b *testing.B) {
	s := newSandbox(b)
	s.bash(`seq -f %099.0f "$1" > input; sync input`, fmt.Sprint(*benchLines))
	var cat, dd time.Duration
	var peak int64
	timed := func(code string, args ...string) time.Duration {
		start := time.Now()
		s.bash(code, args...)
		return time.Since(start)
	}
	for b.Loop() {
		s.mount("mnt")
		s.bash(`mkdir mnt/topics/t`)
		stop := watchMemory(s.daemon("mnt").Process.Pid)
		cat += timed(`cat input > mnt/topics/t/append`)
		peak = max(peak, stop())

		var offset, logOffset, size int64
		last := s.bash(`tail -n 1 "$(ls -d mnt/consumequeue/t/0/* | tail -n 1)"`)
		if _, err := fmt.Sscan(last, &offset, &logOffset, &size); err != nil || offset != *benchLines-1 {
			b.Fatalf("the last entry is %q (%v)", last, err)
		}
		s.unmount("mnt")
		s.bash(`rm -r store; sync -f .`)
		dd += timed(`dd if=/dev/zero of=peer bs=1M count="$1" iflag=count_bytes conv=fsync`, fmt.Sprint(*benchLines*(size+layout.EntrySize)))
		s.bash(`rm peer; sync -f .`)
	}
	b.ReportMetric(float64(cat)/float64(b.N), "ns/op")
	b.ReportMetric(float64(dd)/float64(b.N), "dd-ns/op")
	b.ReportMetric(float64(cat)/float64(dd), "x-dd")
	b.ReportMetric(float64(peak)/1024, "peak-anon-MiB")
}

// watchMemory samples a process's anonymous memory until stop, which returns the most it saw, in KiB.
func watchMemory(pid int) (stop func() int64) {
	result := make(chan int64)
	go func() {
		for peak := int64(0); ; {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			_, field, _ := strings.Cut(string(status), "RssAnon:")
			var now int64
			if _, err := fmt.Sscan(field, &now); err != nil {
				return // the process has gone, which fails the benchmark before it can ask
			}
			peak = max(peak, now)
			select {
			case result <- peak:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return func() int64 { return <-result }
}

package integration

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// watchMemory samples a process's anonymous memory until stop, which returns the most it saw, in KiB.
func watchMemory(pid int) (stop func() int64) {
	result := make(chan int64)
	go func() {
		for peak := int64(0); ; {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			_, field, _ := strings.Cut(string(status), "RssAnon:")
			var now int64
			if _, err := fmt.Sscan(field, &now); err != nil {
				return // the process has gone, which fails the test before it can ask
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

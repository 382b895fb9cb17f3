package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// memoryBudget is what the runtime may hold unless the live data needs more. With no limit it would hold twice the live data.
// The holder and the requests' shared memory take up to 40 MiB more.
const memoryBudget = 56 << 20

// LimitMemory keeps the process within the budget, unless its user has tuned the collector.
func LimitMemory() {
	if os.Getenv("GOMEMLIMIT") == "" && os.Getenv("GOGC") == "" {
		adjustMemoryLimit()
	}
}

// adjustMemoryLimit runs again after each collection, because a fixed limit below the live data would keep the collector running.
func adjustMemoryLimit() {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	size := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	live, overhead := size(0), size(1)-size(2)-size(3)-size(4)
	debug.SetMemoryLimit(max(memoryBudget, live+live/4+overhead))
	runtime.AddCleanup(new(*byte), func(struct{}) { adjustMemoryLimit() }, struct{}{})
}

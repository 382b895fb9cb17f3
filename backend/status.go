package backend

import (
	"time"

	"mqfs/layout"
)

// Status describes a store as a whole.
type Status struct {
	Dir              string
	ReadOnly         bool
	OtherLayout      bool // it has DLedger, RocksDB queues or batch queues, and so can only be read
	Settings         Settings
	Topics, Queues   int
	Messages         int64
	Segments         int
	LogStart, LogEnd layout.LogOffset
	Synced           layout.LogOffset
	Syncs            int64 // of the log, since the store was opened
	Disk             Disk
	Failure          error    // why writes have stopped, or why a read-only store cannot follow
	Cleanup          string   // in words: what the cleaner will remove next, or why expired data is still there
	Notes            []string // what opening the store found and did
	Space            Space
	// Due says in words, for each topic with a retention or a limit of its own, what will go next and why.
	Due map[string]string
}

// Disk is the capacity of the file system that holds a store. If the log is written to another, it is that of the fuller.
type Disk struct {
	Total, Used, Available int64 // bytes
	Percent                int
	Dir                    string // the store's directory or the log's, whichever was measured
}

// Server is a name server or a broker.
type Server struct {
	Role     string // "name server", "master" or "replica"
	Name     string // a broker's
	Address  string
	Answered time.Time // zero if it never has
	Failure  error     // of the last request, if the server did not answer that
}

package tree

import (
	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
)

// Sizing says how the files of messages get their sizes.
type Sizing struct {
	// Exact has them measured even if the back end keeps no sizes.
	Exact    bool
	Handover *handover.Log
}

// serveViews completes the rows that select messages.
func (t table) serveViews(backend.Reader, Sizing) {}

package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"mqfs/backend"
	"mqfs/cluster"
	"mqfs/engine"
)

// A source is an open store or cluster.
type source struct {
	backend backend.Backend
	close   func() error
	// brace makes the close that is coming quick, or says why the source should not be closed and opened again.
	brace func() error
	// For the user: whether it is written, and what is deleted unasked.
	access, cleanup string
}

// sourceName says what the source is, for the user.
func (c *config) sourceName() string {
	if c.cluster.wanted() {
		return "the cluster of " + strings.Join(c.cluster.NameServers, ",")
	}
	return c.storeDir
}

// openSource opens the store or the cluster, and waits up to --wait for another writer to end.
func openSource(c *config, takeover bool, con console, log *slog.Logger) (s source, err error) {
	open := openStore
	if c.cluster.wanted() {
		open = openCluster
	}
	if takeover { // the first worker has given the warnings
		con.err = io.Discard
	}
	err = whenUnlocked(c.wait, func() bool { return !takeover && c.isServed() }, func() error {
		s, err = open(c, con, log)
		return err
	})
	return s, err
}

// checkReachable keeps a reload from giving up a cluster that it could not open again.
func (c *config) checkReachable() error {
	if !c.cluster.wanted() {
		return nil
	}
	options := c.cluster.Options
	options.Writable = false
	k, err := cluster.Open(context.Background(), options)
	if err != nil {
		return err
	}
	return k.Close()
}

func openStore(c *config, con console, log *slog.Logger) (source, error) {
	c.store.Log, c.store.Progress, c.store.AwaitMount = log, showProgress(con.err, log), true
	store, err := engine.Open(c.storeDir, c.store)
	if err != nil {
		return source{}, err
	}
	status := store.Capabilities().Status()
	if status.LogEnd == 0 && status.Topics == 0 { // as a mistyped --store gives
		con.warn("the store %s is empty", c.storeDir)
	}
	s := source{backend: store, cleanup: "none; this mount deletes nothing", close: func() error {
		if err := store.Close(); err != nil {
			return fmt.Errorf("the store %s did not close cleanly, and the next mount will recover it: %w", c.storeDir, err)
		}
		return nil
	}}
	s.brace = func() error {
		if store.ReadOnly() != nil {
			return nil
		}
		_ = store.Checkpoint() // after a shortage, closing tries again
		return store.Status().Failure
	}
	switch {
	case c.readOnly:
		s.access = "read-only as asked"
	case status.OtherLayout:
		s.access = "read-only because mqfs cannot write its layout"
	case status.ReadOnly:
		s.access = "read-only because mqfs did not create this store (--writable overrides)"
	case c.mount.Async:
		s.access, s.cleanup = "writable, with async flush", status.Settings.Policy()
	default:
		s.access, s.cleanup = "writable, with sync flush", status.Settings.Policy()
	}
	return s, nil
}

func openCluster(c *config, _ console, log *slog.Logger) (source, error) {
	var settings engine.Settings
	c.applyChanges(&settings)
	c.cluster.Log, c.cluster.MaxMessageSize = log, settings.MaxMessageSize
	k, err := cluster.Open(context.Background(), c.cluster.Options)
	if err != nil {
		return source{}, err
	}
	s := source{backend: k, close: k.Close, access: "writable", cleanup: "the cluster's own"}
	s.brace = func() error { return nil }
	if k.ReadOnly() != nil {
		s.access = "read-only (--writable and --state DIR let it write)"
	}
	return s, nil
}

package main

import (
	"fmt"
	"log/slog"

	"mqfs/engine"
)

func openStore(c config, con console, log *slog.Logger) (source, error) {
	options := c.engineOptions()
	options.Log, options.Progress = log, showProgress(con.err, log)
	store, err := engine.Open(c.store, options)
	if err != nil {
		return source{}, err
	}
	status := store.Status()
	if status.LogEnd == 0 && status.Topics == 0 { // as a mistyped --store gives
		con.warn("the store %s is empty", c.store)
	}
	return source{Backend: store, name: c.store, statement: statement(c, status), close: func() error {
		if err := store.Close(); err != nil {
			return fmt.Errorf("the store %s did not close cleanly, and the next mount will recover it: %w", c.store, err)
		}
		return nil
	}}, nil
}

func statement(c config, status engine.Status) string {
	switch {
	case status.ReadOnly && c.access == engine.ReadOnly:
		return "read-only as asked.\nCleanup: none; this mount deletes nothing."
	case status.ReadOnly:
		return "read-only because mqfs did not create this store (--writable overrides).\nCleanup: none; this mount deletes nothing."
	}
	flush := "sync"
	if c.async {
		flush = "async"
	}
	return fmt.Sprintf("writable, with %s flush.\nCleanup: %s.", flush, status.Settings.Policy())
}

// Package erase deletes single messages, with what the mount has kept of them outside the store's log.
//
// The mount's files are cleared first, so a crash leaves nothing to finish: either the message is still there, or all of it has gone.
package erase

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/ingest"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/outbox/ownfiles"
	"mqfs/layout"
)

// followUpEvery is the time between passes. The two after an erasure find the rows in errors of readers who were cut off.
// Every pass clears the journals, since a message that something else has deleted can no longer be erased.
const followUpEvery = 20 * time.Second

// Config is what an Eraser needs. The back end must offer a Deleter.
type Config struct {
	Backend  backend.Backend
	Ingest   *ingest.Service
	OwnFiles *ownfiles.Store
	Errors   *monitor.ErrorLog
	Handover *handover.Log // may be nil
}

// An Eraser erases messages. Its methods may run concurrently.
type Eraser struct {
	config Config

	mu     sync.Mutex
	recent [2][]traces // of the messages erased since the last follow-up, and before that
	timer  *time.Timer // nil once it is closed
}

// New returns an Eraser, which must be closed before the parts that it uses.
func New(c Config) *Eraser {
	e := &Eraser{config: c}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.timer = time.AfterFunc(followUpEvery, e.followUp)
	return e
}

// Erase erases the message with an offset id, or returns backend.ErrNotFound.
func (e *Eraser) Erase(ctx context.Context, id layout.ID) error {
	c := e.config
	turn := budget.NewTurn(ctx)
	defer turn.End()
	batch := backend.Batch{SkipBodies: true, Admit: turn.Admit}
	if _, err := c.Backend.Get(turn, []layout.ID{id}, &batch); err != nil {
		return err
	}
	if len(batch.Items) == 0 || batch.Items[0].ID() != id {
		return backend.Errorf(backend.ErrNotFound, "no message has the offset id %s", id)
	}
	r := batch.Items[0].Record
	left := tracesOf(r)
	clearFiles := func() error {
		return errors.Join(c.Ingest.Forget(left.draftIDs), c.OwnFiles.Scrub(), c.Ingest.Unique.Forget(ctx, r))
	}
	if err := c.Ingest.Schedule.Erase(ctx, r, clearFiles); err != nil {
		return err
	}
	c.Errors.Forget(left.showIn)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.recent[0] = append(e.recent[0], left)
	return nil
}

func (e *Eraser) followUp() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.timer == nil { // it has been closed
		return
	}
	c := e.config
	c.Errors.Forget(func(path, cause string) bool {
		shows := func(t traces) bool { return t.showIn(path, cause) }
		return slices.ContainsFunc(e.recent[0], shows) || slices.ContainsFunc(e.recent[1], shows)
	})
	if err := errors.Join(c.Ingest.Forget(nil), c.OwnFiles.Scrub()); err != nil {
		_ = c.Errors.Record("ids", err)
	}
	if c.Handover != nil && len(e.recent[0])+len(e.recent[1]) > 0 {
		_ = c.Handover.Check() // which leaves only the present rows; after a failure it leaves none
	}
	e.recent = [2][]traces{1: e.recent[0]}
	e.timer.Reset(followUpEvery)
}

// Close makes the last follow-up at once.
func (e *Eraser) Close() {
	e.followUp()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.timer != nil {
		e.timer.Stop()
		e.timer = nil
	}
}

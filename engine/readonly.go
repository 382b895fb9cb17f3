package engine

import (
	"errors"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/follower"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/verify"
	"mqfs/internal/periodic"
)

const followEvery = 20 * time.Millisecond

// readOnly is the role of a store that another process may be writing.
type readOnly struct {
	files       *storedir.Files
	table       *queuetable.Table
	follower    *follower.Follower
	reader      *reader.Reader
	refusal     error
	otherLayout bool
	step        func() error
}

func openReadOnly(p openPlan, table *queuetable.Table, traffic *backend.Traffic, o follower.Options) (*readOnly, error) {
	r := &readOnly{files: p.openFiles(nil), table: table, refusal: p.refusal, otherLayout: p.otherLayout}
	if err := r.load(traffic, o); err != nil {
		return nil, errors.Join(explainUnreadable(err), r.close())
	}
	if r.step = r.follower.Step; p.Manual { // whose caller expects each step to see everything
		r.step = r.follower.CatchUp
	}
	return r, nil
}

func (r *readOnly) load(traffic *backend.Traffic, o follower.Options) (err error) {
	if r.follower, err = follower.New(r.files, r.table, o); err != nil {
		return err
	}
	r.reader = reader.ForFollower(r.files, r.table, &traffic.Out, r.follower.CatchUp)
	if err := r.follower.Inventory().NoteFeatures(); err != nil {
		return err
	}
	return verify.NoteIncomplete(r.loaded(), r.reader.Keys())
}

// loaded returns the store for verifying, which is sound only until the follower's first step.
func (r *readOnly) loaded() verify.Store {
	s := verify.Store{Files: r.files, State: r.table.Unlocked(), Inventory: r.follower.Inventory()}
	s.Derived, s.Misplaced = r.follower.Derived()
	return s
}

func (r *readOnly) writer() (*writer, error) { return nil, r.refusal }

func (r *readOnly) refresh() error { return r.step() }

func (r *readOnly) describe(status *Status) {
	status.ReadOnly, status.OtherLayout, status.Failure = true, r.otherLayout, r.follower.Failure()
	status.Cleanup = "nothing: the store is read-only here, and cleanup is up to its writer"
}

func (r *readOnly) start(b *background) {
	b.loop("follow the store", periodic.Loop{Every: followEvery}, r.step)
}

func (r *readOnly) close() error {
	defer r.files.Close()
	if r.follower != nil {
		if err := r.follower.Close(); err != nil { // the store itself is none the worse
			r.files.Logger.Warn("cannot save the derived queues, so the next mount will read some of the log again: " + err.Error())
		}
	}
	return nil
}

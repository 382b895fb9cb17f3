// Package ingest opens, recovers, maintains and closes the parts that write messages:
// lines and inbox, which take what programs write, over draft and producer.
package ingest

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/lines"
	"mqfs/fusefs/internal/periodic"
	"mqfs/fusefs/internal/producer"
	"mqfs/fusefs/internal/settings"
)

const maintainEvery = 500 * time.Millisecond

type Options struct {
	// Dir, FS and Spare are those of backend.State. Dir must exist.
	Dir       string
	FS, Spare backend.FS
	// Async means that a close does not wait for the disk.
	Async bool
	// Settings has each topic's rules for its inboxes. Without it they are the defaults.
	Settings *settings.Store
	// Report is told of failures that no caller can receive, such as a publication at release.
	Report func(path string, err error)
	// Notice is told of what a write asked for and did not get, though it succeeded.
	Notice func(path, cause, remedy string)
	// Handover, if set, keeps the open files for a successor, and has those of the last process.
	// The caller must reopen them, and then call Inboxes.Settle.
	Handover *handover.Log
	// Manual starts no goroutine: the caller calls Maintain and Inboxes.PublishRested.
	Manual bool
	// Now replaces the inboxes' clock.
	Now func() time.Time
	// Random replaces the source of drafts' ids, so that a seeded run repeats. It must not fail.
	Random io.Reader
}

// Service writes to one back end. Its methods may run concurrently.
type Service struct {
	// Lines opens files that take lines.
	Lines *lines.Config
	// Inboxes has the files and folders of every inbox.
	Inboxes *inbox.Set

	drafts *draft.Store
	notes  []string
	stop   context.CancelFunc
	loop   sync.WaitGroup
}

// Open starts a service on a writable back end, and publishes what the last run left.
func Open(ctx context.Context, b backend.Backend, o Options) (*Service, error) {
	if o.Report == nil {
		o.Report = func(string, error) {}
	}
	if o.Notice == nil {
		o.Notice = func(_, _, _ string) {}
	}
	if o.Settings == nil {
		o.Settings, _ = settings.Open(nil, false, settings.Values{}) // it has nothing to read
	}
	p := producer.New(ctx, b)
	p.Inherit(o.Handover)
	var makeRoom func() bool
	if offered := b.Capabilities().MakeRoom; offered != nil {
		makeRoom = func() bool { return offered(context.Background()) }
	}
	drafts, err := draft.Open(draft.Config{
		Producer: p, State: backend.State{Dir: o.Dir, FS: o.FS, Spare: cmp.Or(o.Spare, o.FS)},
		Networked: b.Capabilities().Networked, MakeRoom: makeRoom, Report: o.Report, Random: o.Random,
		InUse: append(lines.DraftsInUse(o.Handover), inbox.DraftsInUse(o.Handover)...),
	})
	if err != nil {
		return nil, err
	}
	s := &Service{
		Lines: &lines.Config{Producer: p, Drafts: drafts, Async: o.Async, Report: o.Report, Notice: o.Notice},
		Inboxes: inbox.NewSet(inbox.Config{
			Producer: p, Drafts: drafts, Async: o.Async, Settings: o.Settings,
			Report: o.Report, Notice: o.Notice, Handover: o.Handover, Now: o.Now,
		}),
		drafts: drafts,
	}
	if s.notes, err = drafts.Recover(s.Inboxes.Restore); err != nil {
		return nil, err
	}
	if beforeExpiry := b.Capabilities().BeforeExpiry; beforeExpiry != nil {
		beforeExpiry(drafts.Settle)
	}
	ctx, s.stop = context.WithCancel(context.Background())
	if !o.Manual {
		s.loop.Go(func() { periodic.Run(ctx.Done(), maintainEvery, s.Maintain, func(err error) { o.Report(o.Dir, err) }) })
		s.loop.Go(func() { s.Inboxes.PublishRestedUntil(ctx.Done()) })
	}
	return s, nil
}

// Notes says what Open found and did. The caller must not change them.
func (s *Service) Notes() []string { return s.notes }

// Maintain does the work that closes have deferred; see draft.Store.Maintain.
func (s *Service) Maintain() error {
	s.Inboxes.ExpireNames()
	return s.drafts.Maintain()
}

// Settle has to come before messages are deleted, or a restart may publish one again.
func (s *Service) Settle() error { return s.drafts.Settle() }

// Forget has to come before a message is erased; see draft.Store.Forget.
func (s *Service) Forget(ids []string) error { return s.drafts.Forget(ids) }

// Close does the deferred work and stops. Saved drafts that remain are published by the next Open.
func (s *Service) Close() error {
	s.stop()
	s.loop.Wait()
	return s.drafts.Close()
}

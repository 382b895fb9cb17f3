// Package ingest opens, recovers, maintains and closes the parts that write messages:
// lines and inbox, which take what programs write, over draft and producer.
package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/lines"
	"mqfs/fusefs/internal/producer"
	"mqfs/fusefs/internal/schedule"
	"mqfs/fusefs/internal/settings"
	"mqfs/fusefs/internal/steady"
	"mqfs/fusefs/internal/unique"
	"mqfs/internal/periodic"
)

const (
	maintainEvery     = 500 * time.Millisecond
	maintainKeysEvery = 10 * time.Second
)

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
	// Activity, if set, lets the background doze. It must be told of each request, and of each change in the back end.
	Activity *periodic.Activity
	// Manual starts no goroutine: the caller calls Maintain, Inboxes.PublishRested, and the steps of Schedule and Unique.
	Manual bool
	// Now replaces the inboxes' clock.
	Now func() time.Time
	// Clocks replaces steady.Machine, and Recent the bounds on what Schedule and Unique keep in memory.
	Clocks func() steady.Reading
	Recent int
	// Random replaces the source of drafts' ids, so that a seeded run repeats. It must not fail.
	Random io.Reader
}

// Service writes to one back end. Its methods may run concurrently.
type Service struct {
	// Lines opens files that take lines.
	Lines *lines.Config
	// Inboxes has the files and folders of every inbox.
	Inboxes *inbox.Set
	// Schedule has the delayed messages, and Unique the topics' keys. Only a store has them.
	Schedule *schedule.Schedule
	Unique   *unique.Filter

	admin  backend.Admin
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
	state := backend.State{Dir: o.Dir, FS: o.FS, Spare: cmp.Or(o.Spare, o.FS)}
	drafts, err := draft.Open(draft.Config{
		Producer: p, State: state,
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
		admin: b, drafts: drafts,
	}
	if err := s.openJobs(ctx, b, state, o); err != nil {
		return nil, errors.Join(err, s.closeJobs(), drafts.Close())
	}
	if s.notes, err = drafts.Recover(s.Inboxes.Restore); err != nil {
		return nil, errors.Join(err, s.closeJobs())
	}
	if s.Schedule != nil {
		s.Schedule.FinishCancellations(ctx)
	}
	if beforeExpiry := b.Capabilities().BeforeExpiry; beforeExpiry != nil {
		beforeExpiry(s.Settle)
	}
	ctx, s.stop = context.WithCancel(context.Background())
	if !o.Manual {
		maintaining := periodic.Loop{Every: maintainEvery, Activity: o.Activity, Busy: drafts.HasPostponed}
		s.loop.Go(func() { maintaining.Run(ctx.Done(), s.Maintain, func(err error) { o.Report(o.Dir, err) }) })
		s.loop.Go(func() { s.Inboxes.PublishRestedUntil(ctx.Done()) })
	}
	if !o.Manual && s.Schedule != nil {
		s.Schedule.Start()
		s.loop.Go(func() {
			periodic.Loop{Every: maintainKeysEvery}.Run(ctx.Done(), s.Unique.Maintain, func(err error) { o.Report(o.Dir, err) })
		})
	}
	return s, nil
}

// openJobs opens what delays messages and drops duplicates. A recovered draft may need either.
func (s *Service) openJobs(ctx context.Context, b backend.Backend, state backend.State, o Options) (err error) {
	p := s.Lines.Producer
	if b.Capabilities().Deleter != nil {
		if o.Clocks == nil {
			o.Clocks = steady.Machine
		}
		clock := steady.Open(state, o.Clocks)
		s.Schedule, err = schedule.Open(ctx, schedule.Config{
			Backend: b, State: state, Clock: clock, Producer: p, BeforeDrop: s.Settle,
			Report: o.Report, Handover: o.Handover, Recent: o.Recent, Activity: o.Activity,
		})
		if err != nil {
			return fmt.Errorf("opening the delayed messages: %w", err)
		}
		if s.Unique, err = unique.Open(ctx, unique.Config{Backend: b, State: state, Clock: clock, Report: o.Report, Recent: o.Recent, Manual: o.Manual}); err != nil {
			return fmt.Errorf("opening the unique keys: %w", err)
		}
	}
	s.Lines.Timer, p.Unique = schedule.Timer{Producer: p, Schedule: s.Schedule}, s.Unique
	return nil
}

func (s *Service) closeJobs() (err error) {
	if s.Schedule != nil {
		err = s.Schedule.Close()
	}
	if s.Unique != nil {
		err = errors.Join(err, s.Unique.Close())
	}
	return err
}

// Notes says what Open found and did. The caller must not change them.
func (s *Service) Notes() []string { return s.notes }

// Maintain does the work that closes have deferred; see draft.Store.Maintain.
func (s *Service) Maintain() error {
	s.Inboxes.ExpireNames()
	return s.drafts.Maintain()
}

// Settle has to come before messages are deleted, or a restart may publish or deliver one again, or forget its key.
func (s *Service) Settle() error {
	if err := s.drafts.Settle(); err != nil || s.Schedule == nil {
		return err
	}
	return errors.Join(s.Schedule.Settle(), s.Unique.Settle())
}

// DeleteTopic deletes a topic that has no messages, stored or delayed.
func (s *Service) DeleteTopic(ctx context.Context, topic string) error {
	deletion := func() error { return s.admin.DeleteTopic(ctx, topic) }
	if err := s.Settle(); err != nil {
		return err
	} else if s.Schedule == nil {
		return deletion()
	}
	return s.Schedule.DeleteTopic(ctx, topic, deletion)
}

// Forget has to come before a message is erased; see draft.Store.Forget.
func (s *Service) Forget(ids []string) error { return s.drafts.Forget(ids) }

// Close does the deferred work and stops. Saved drafts that remain are published by the next Open.
func (s *Service) Close() error {
	s.stop()
	s.loop.Wait()
	return errors.Join(s.drafts.Close(), s.closeJobs())
}

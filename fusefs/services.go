package fusefs

import (
	"context"
	_ "embed"
	"errors"
	"os"

	"mqfs/backend"
	"mqfs/fusefs/internal/erase"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/ingest"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/outbox"
	"mqfs/fusefs/internal/outbox/ownfiles"
	"mqfs/fusefs/internal/retain"
	"mqfs/fusefs/internal/schedule"
	"mqfs/fusefs/internal/settings"
	"mqfs/fusefs/internal/steady"
	"mqfs/fusefs/internal/tree"
	"mqfs/internal/periodic"
)

//go:embed readme.txt
var readme []byte

// services are what the tree acts on.
type services struct {
	tree.Config
	handover *handover.Log
	retain   *retain.Service // nil if the back end cannot drop messages

	activity *periodic.Activity // nil if the back end does not tell of changes, and so the services may not doze
	unhook   func()
}

// startServices starts those of a mount at dir. The caller must close or suspend them.
func startServices(dir string, b backend.Backend, o Options, log *handover.Log) (_ *services, err error) {
	ctx, state, errorLog := context.Background(), b.Capabilities().State, monitor.NewErrorLog(o.Log)
	errorLog.Inherit(log)
	s := &services{handover: log, Config: tree.Config{
		Backend: b, Readme: readme, Queues: o.Queues,
		Sizing:  tree.Sizing{Exact: o.ExactSizes, Handover: log},
		Owner:   tree.Owner{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())},
		Monitor: &monitor.Monitor{Backend: b, Errors: errorLog, MountPoint: dir, Async: o.Async},
	}}
	if o.Group != nil {
		s.Owner.GID, s.Owner.Shared = *o.Group, true
	}
	s.watchActivity()
	defer func() {
		if err != nil {
			s.unhook()
		}
	}()
	s.loadRights(o.Log)
	if s.Settings, err = settings.Open(state, b.ReadOnly() != nil, defaultSettings(o)); err != nil {
		return nil, err
	}
	ownState := state
	if b.ReadOnly() != nil {
		ownState = nil
	}
	ownFiles, err := ownfiles.Open(ownState, o.Async, tree.OwnFilesInUse(log))
	if err != nil {
		return nil, errors.Join(err, s.Settings.Close())
	}
	s.Outboxes = outbox.New(outbox.Config{Files: ownFiles, Settings: s.Settings, ParseName: tree.ParsePendingName, Handover: log})
	defer func() {
		if err != nil {
			err = errors.Join(err, s.closeJournals())
		}
	}()
	options := group.Options{
		PolicyOf: s.claimPolicy, Name: tree.PendingName, FileName: tree.FileName, Report: s.report, Handover: log, Activity: s.activity,
	}
	if state != nil {
		options.Dir, options.FS = state.Dir, state.Spare
	}

	if b.ReadOnly() == nil {
		if state == nil {
			return nil, errors.New("a writable back end needs a state directory for its drafts")
		}
		s.Ingest, err = ingest.Open(ctx, b, ingest.Options{
			Dir: state.Dir, FS: state.FS, Spare: state.Spare, Handover: log,
			Async: o.Async, Settings: s.Settings, Report: s.report, Notice: errorLog.Notice, Activity: s.activity,
		})
		if err != nil {
			return nil, err
		}
		options.LockTopic, s.Monitor.Notes = s.Ingest.Lines.Producer.LockTopic, s.Ingest.Notes()
		s.Monitor.Inboxes, s.Monitor.Schedule, s.Monitor.Unique = s.Ingest.Inboxes, s.Ingest.Schedule, s.Ingest.Unique
		if s.Ingest.Schedule != nil {
			s.Scheduled = s.Ingest.Schedule
		}
		for _, note := range s.Monitor.Notes {
			o.Log.Info(note)
		}
	} else if b.Capabilities().Policies != nil {
		s.Scheduled = schedule.ReadOnly{Backend: b, State: *state, Clock: steady.Open(backend.State{Dir: state.Dir, Spare: state.FS}, steady.Machine)}
	}
	if s.Groups, err = group.Open(ctx, b, options); err != nil {
		return nil, errors.Join(err, s.closeIngest())
	}
	s.Monitor.Groups = s.Groups
	if b.Capabilities().Deleter != nil {
		if s.retain, err = retain.Open(ctx, b, s.Groups, retain.Options{BeforeDrop: s.Ingest.Settle, Report: s.report, Activity: s.activity}); err != nil {
			return nil, errors.Join(err, s.closeIngest(), s.Groups.Close())
		}
		s.Eraser = erase.New(erase.Config{Backend: b, Ingest: s.Ingest, OwnFiles: ownFiles, Errors: errorLog, Handover: log})
	}
	return s, nil
}

// watchActivity has each change in the back end keep the services awake. The gate does so for each request.
func (s *services) watchActivity() {
	s.unhook = func() {}
	if onChange := s.Backend.Capabilities().OnChange; onChange != nil {
		s.activity = new(periodic.Activity)
		s.unhook = onChange(func(string) { s.activity.Note() })
	}
}

// report takes a failure for whose errno no caller waits.
func (s *services) report(path string, err error) {
	if err != nil {
		_ = s.Monitor.Errors.Record(path, err)
	}
}

// closeIngest first stops what calls it.
func (s *services) closeIngest() error {
	if s.retain != nil {
		s.retain.Close()
		s.Eraser.Close()
	}
	if s.Ingest == nil {
		return nil
	}
	return s.Ingest.Close()
}

func (s *services) closeJournals() error {
	return errors.Join(s.Outboxes.Files.Close(), s.Settings.Close())
}

func (s *services) close() error {
	s.unhook()
	return errors.Join(s.closeIngest(), s.Groups.Close(), s.closeJournals())
}

func (s *services) suspend() error {
	s.unhook()
	defer s.handover.Close()
	defer s.Monitor.Errors.Keep(s.handover)
	return errors.Join(s.closeIngest(), s.Groups.Suspend(), s.closeJournals())
}

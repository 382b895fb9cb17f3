package draft

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
)

// work is what is left for Maintain to do.
type work struct {
	postponed []postponed
	sync      bool     // something was written without waiting for the disk
	unsynced  []string // files that rows refer to
	retired   []*Draft // to delete once their messages are on disk
	obsolete  []string // files to remove once the journal is on disk
}

func (w *work) add(more work) {
	w.postponed = append(w.postponed, more.postponed...)
	w.sync = w.sync || more.sync
	w.unsynced = append(w.unsynced, more.unsynced...)
	w.retired = append(w.retired, more.retired...)
	w.obsolete = append(w.obsolete, more.obsolete...)
}

// deferredWork collects work between passes.
type deferredWork struct {
	mu   sync.Mutex
	work work
}

func (d *deferredWork) add(more work) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.work.add(more)
}

func (d *deferredWork) take() (taken work) {
	d.mu.Lock()
	defer d.mu.Unlock()
	taken, d.work = d.work, work{}
	return taken
}

// SyncLater has the next Maintain sync the back end.
func (s *Store) SyncLater() { s.deferred.add(work{sync: true}) }

// Maintain retries postponed drafts, syncs what was saved without waiting, and durably deletes the rows
// of retired drafts. A full disk is no error here: this precedes deleting messages, which is the remedy.
func (s *Store) Maintain() error {
	s.maintenanceMu.Lock()
	defer s.maintenanceMu.Unlock()
	if err := s.CheckOpen(); err != nil {
		return err
	}
	if err := s.maintain(s.config.Report); err != nil {
		return err
	}
	// After a failed sync, even for lack of space, the journal can delete no row, so the caller must not go on.
	return s.journal.Sync()
}

// HasPostponed reports whether Maintain has left work for its next call.
func (s *Store) HasPostponed() bool {
	s.maintenanceMu.Lock()
	defer s.maintenanceMu.Unlock()
	return len(s.undone.postponed) > 0 || s.undone.sync || len(s.undone.retired) > 0
}

func (s *Store) maintain(report func(string, error)) error {
	w := &s.undone
	w.add(s.deferred.take())
	published, waiting := s.retry(w.postponed, report)
	w.postponed, w.sync = waiting, w.sync || published > 0
	w.add(s.deferred.take()) // with what the retries retired
	err := s.syncAndDelete(*w)
	if err == nil {
		*w = work{postponed: w.postponed}
	}
	if errors.Is(err, syscall.ENOSPC) {
		return nil
	}
	return err
}

// syncAndDelete does the work that needs the disk. A crash may come at any point,
// so messages are synced before their rows go, and rows go before their bytes.
func (s *Store) syncAndDelete(w work) error {
	if !w.sync && len(w.retired) == 0 {
		return nil
	}
	if err := s.config.Producer.Sync(); err != nil {
		return err
	}
	// The retired drafts go even if this fails, as their messages may be deleted next.
	syncErr := s.storage.sync(w.unsynced...)
	ids := make([]string, len(w.retired))
	for i, d := range w.retired {
		ids[i] = d.id
	}
	if err := s.deleteRows(ids...); err != nil {
		return fmt.Errorf("updating the saved drafts: %w", err)
	}
	for _, d := range w.retired {
		d.Free()
	}
	if syncErr != nil {
		return fmt.Errorf("syncing drafts: %w", syncErr)
	}
	s.storage.remove(w.obsolete...)
	return nil
}

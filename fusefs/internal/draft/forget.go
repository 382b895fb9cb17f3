package draft

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"mqfs/backend"
)

// Publishing is called before a saved draft is sent, and done once it has been retired or has failed.
func (s *Store) Publishing() (done func()) {
	s.publishingMu.RLock()
	return s.publishingMu.RUnlock
}

// Settle durably deletes the row of every draft whose message can be read by now, unless the disk is too full.
// It has to come between choosing messages and deleting them, or a restart could publish one again.
func (s *Store) Settle() error {
	s.publishingMu.Lock()
	s.publishingMu.Unlock() //nolint:staticcheck // it only waits for those that are under way
	if err := s.Maintain(); !errors.Is(err, backend.ErrClosed) {
		return err
	}
	s.maintenanceMu.Lock() // Close does the same work
	defer s.maintenanceMu.Unlock()
	return nil
}

// Forget leaves no bytes of any published draft in the journal or its files. It also removes what was set aside of those with these ids.
func (s *Store) Forget(ids []string) error {
	if err := s.Settle(); err != nil {
		return err
	}
	if len(ids) == 0 && s.journal.Clean() {
		return nil
	}
	for _, id := range ids {
		if _, stays := s.journal.Get(id); stays {
			return fmt.Errorf("%s has no room to record that the message was published: %w", journalName, syscall.ENOSPC)
		}
	}
	if err := s.journal.Scrub(); err != nil {
		return fmt.Errorf("clearing %s: %w", journalName, err)
	}
	return s.storage.removeAsides(ids)
}

// removeAsides removes the later versions that a stop has set aside of saved drafts.
func (s *storage) removeAsides(ids []string) error {
	files, err := s.fs.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, f := range files {
		if strings.HasSuffix(f.Name, asideSuffix) && slices.ContainsFunc(ids, func(id string) bool { return strings.Contains(f.Name, savedAs(id)) }) {
			err = errors.Join(err, s.fs.Remove(s.path(f.Name)))
		}
	}
	if err != nil {
		return err
	}
	return s.fs.SyncDir(s.dir) // for the files of retired drafts too
}

// savedAs is in the name of a file that is set aside while an earlier version stays to be published with that id.
func savedAs(id string) string { return ".saved-" + id + "." }

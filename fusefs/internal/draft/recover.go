package draft

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"mqfs/fusefs/internal/producer"
)

// inFlightWait lets a broker store or drop what the last run sent as it died, before that is looked for.
// By default a broker drops a send that has waited 200 ms.
const inFlightWait = 2 * time.Second

// Held is a held or resting file, or a folder, that the last run left in an inbox.
type Held struct {
	Location
	To    producer.Destination // has its path, and its inbox's topic and epoch, and queue if Pinned
	Draft *Draft               // nil for a folder
}

// Recover publishes, in order of saving, the drafts that the last run saved and did not publish. It then gives restore
// the held files and folders, in that order too. It returns notes of what it found and did. If it fails, the store is closed.
func (s *Store) Recover(restore func(held []Held, report func(string, error))) (notes []string, err error) {
	r := recovery{store: s, rows: maps.Collect(s.journal.All())}
	if err := r.run(restore); err != nil {
		s.closed.Store(true)
		return nil, errors.Join(fmt.Errorf("recovering the saved drafts: %w", err), s.journal.Close())
	}
	return r.notes, nil
}

// Damaged reports whether the journal had unreadable changes when it was opened.
func (s *Store) Damaged() bool { return s.journal.Damaged() > 0 }

// recovery is the state of one Recover.
type recovery struct {
	store *Store
	rows  map[string]row
	notes []string
}

func (r *recovery) run(restore func([]Held, func(string, error))) error {
	s := r.store
	if err := r.removeOrphanFiles(); err != nil {
		return err
	}
	ids := slices.SortedFunc(maps.Keys(r.rows), func(a, b string) int { return cmp.Compare(r.rows[a].Order, r.rows[b].Order) })
	if len(ids) == 0 {
		restore(nil, r.report)
		return nil
	}
	s.lastOrder.Store(r.rows[ids[len(ids)-1]].Order)
	inUse := map[string]bool{}
	for _, snap := range s.config.InUse {
		inUse[snap.ID] = true
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return inUse[id] })

	// Each row is compared with its queue, durably, before any publication lengthens the queue.
	var drafts []postponed
	for _, id := range ids {
		if r.rows[id].Location != nil {
			continue
		}
		p := postponed{draft: s.draftOf(id, r.rows[id]), to: s.destinationOf(r.rows[id])}
		keep, err := r.reconcile(p.draft, &p.to)
		if err != nil && !errors.Is(err, syscall.ENOSPC) {
			return err
		}
		if keep {
			drafts = append(drafts, p)
		}
	}
	if err := s.journal.Sync(); err != nil && !errors.Is(err, syscall.ENOSPC) {
		return err
	}

	if s.config.Networked && len(drafts) > 0 {
		time.Sleep(inFlightWait)
	}
	published, waiting := s.retry(drafts, r.report)
	if published > 0 {
		r.note("published %d of the %d drafts that the last run had saved", published, len(drafts))
	}
	restore(r.held(ids), r.report)
	err := s.maintain(r.report)
	s.deferred.add(work{postponed: waiting})
	return err
}

// reconcile allows for a crash having cut a draft's queue, and reports whether the draft is still to be published.
func (r *recovery) reconcile(d *Draft, to *producer.Destination) (keep bool, err error) {
	info, err := r.store.config.Producer.QueueInfo(to)
	if err != nil || info.Next >= d.from {
		return true, nil // retry deals with a topic that is gone or out of reach
	}
	if d.follows {
		r.note("%q: an unfinished line of %d bytes was dropped, as the lines before it may not have reached the disk", to.Path, d.size)
		return false, r.store.Discard(d)
	}
	// Only other writers' messages were cut, but the next search must start where this one will now go.
	changed := r.rows[d.id]
	d.from, changed.From = info.Next, info.Next
	return true, r.store.journal.Put(d.id, changed)
}

// held returns those of the rows that have a location.
func (r *recovery) held(ids []string) (held []Held) {
	byMarker := map[uint64]row{}
	for _, saved := range r.rows {
		byMarker[saved.Marker] = saved
	}
	for _, id := range ids {
		saved := r.rows[id]
		if saved.Location == nil {
			continue
		}
		h := Held{Location: *saved.Location, To: r.store.destinationOf(saved)}
		// A crash may have come between the rows of a file and of the marker that it has used up, unless that has been renamed since.
		if file, ok := byMarker[h.Serial]; ok && saved.Order < file.Order && bytes.HasPrefix(h.Name, file.Path[bytes.LastIndexByte(file.Path, '/')+1:]) {
			h.Holds.Unpaired = false
		}
		if !h.Folder {
			h.Draft = r.store.draftOf(id, saved)
			h.Draft.reserveAll()
		}
		held = append(held, h)
	}
	return held
}

// removeOrphanFiles removes the files that no row names. After damage to the
// journal such a file may hold a saved draft, so it is set aside instead.
func (r *recovery) removeOrphanFiles() error {
	storage, damaged := r.store.storage, r.store.journal.Damaged()
	if damaged > 0 {
		r.note("%s has %d unreadable changes, so drafts that it held may be lost", journalName, damaged)
	}
	files, err := storage.fs.ReadDir(storage.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	named := map[string]bool{}
	for _, saved := range r.rows {
		named[saved.File] = true
	}
	for _, snap := range r.store.config.InUse {
		named[snap.File] = true
	}
	for _, f := range files {
		switch {
		case named[f.Name]:
		case strings.HasSuffix(f.Name, asideSuffix):
			r.note("%s is a draft that was set aside, unfinished or unfit to be a message; remove it once you have looked at it", storage.path(f.Name))
		case damaged > 0:
			path, err := storage.setAside(f.Name, "")
			if err != nil {
				return err
			}
			r.note("a draft with no known destination is set aside as %s", path)
		default:
			storage.remove(f.Name)
		}
	}
	return nil
}

func (r *recovery) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *recovery) report(path string, err error) {
	r.note("%q: %v", path, err)
	r.store.config.Report(path, err)
}

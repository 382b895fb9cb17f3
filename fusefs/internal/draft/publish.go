package draft

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/producer"
	"mqfs/layout"
)

// AddTo makes one message of the draft followed by ending. A batch takes only one draft.
func (d *Draft) AddTo(b *producer.Batch, to *producer.Destination, ending []byte) error {
	body, err := d.Load(b, ending)
	if err == nil {
		b.Messages = append(b.Messages, to.Message(body, d.id))
	}
	return err
}

// Send makes a message of a draft, which the caller still owns.
func (s *Store) Send(d *Draft, to *producer.Destination) error {
	if d.size > to.MaxBody {
		return backend.Errorf(backend.ErrTooLarge, "it is past the limit of %d bytes", to.MaxBody)
	}
	b := s.config.Producer.NewBatch()
	defer b.Release()
	if err := d.AddTo(b, to, nil); err != nil {
		return err
	}
	if n, err := b.Send(to); n == 0 {
		return err
	}
	return nil
}

// Sent says where the message of a draft that is published from now on will be. It is nil for one that has no id.
func (d *Draft) Sent(to *producer.Destination) *producer.Sent {
	if d.id == "" {
		return nil
	}
	sent := &producer.Sent{ID: d.id, Queue: to.Queue, Epoch: to.Epoch, After: time.Now()}
	if to.Queue == d.queue { // it has not failed over
		sent.From = d.from
	}
	return sent
}

// Publish sends a draft and retires it, or drops it if its topic is gone.
// After any other error done is false, and the caller should Postpone the draft.
func (s *Store) Publish(d *Draft, to *producer.Destination) (done bool, err error) {
	defer to.Hurry()()
	err = withRoom(s.config.MakeRoom, func() (err error) {
		done, err = s.publishOnce(d, to)
		return err
	})
	return done, err
}

func (s *Store) publishOnce(d *Draft, to *producer.Destination) (done bool, err error) {
	defer s.Publishing()()
	if err = s.Send(d, to); producer.IsGone(err) {
		err = DroppedError(d, err)
	} else if err != nil {
		return false, err
	}
	s.Retire(d)
	return true, err
}

// postponed is a draft that no writer owns any more, and that is still to be published.
type postponed struct {
	draft    *Draft
	to       producer.Destination
	searched layout.QueueOffset // its message is not before this
	reported bool               // someone has been told that it waits
}

// Postpone leaves a draft for Maintain to publish. If the caller has not reported why, the next failure is reported.
func (s *Store) Postpone(d *Draft, to *producer.Destination, reported bool) {
	d.CloseFile()
	s.deferred.add(work{postponed: []postponed{{draft: d, to: *to, reported: reported}}})
}

// retry publishes postponed drafts in order. It returns how many became messages, and those that still wait.
func (s *Store) retry(drafts []postponed, report func(string, error)) (published int, waiting []postponed) {
	blocked := map[backend.Queue]bool{}
	for _, p := range drafts {
		d := p.draft
		if blocked[p.to.Queue] {
			waiting = append(waiting, p)
			continue
		}
		sent, err := s.sendOnce(&p)
		if errors.Is(err, errDamaged) || errors.Is(err, backend.ErrTooLarge) || errors.Is(err, backend.ErrInvalid) {
			var outcome string
			cause := err
			if outcome, err = d.SetAside(); err == nil {
				report(p.to.Path, fmt.Errorf("a draft of %d bytes cannot be published, and %s: %w", d.size, outcome, cause))
			}
		}
		switch {
		case sent:
			published++
		case producer.IsGone(err):
			report(p.to.Path, DroppedError(d, err))
		case err != nil:
			if !p.reported {
				report(p.to.Path, PostponedError(err))
			}
			p.reported, blocked[p.to.Queue] = true, true
			if !d.Saved() {
				_ = s.Save(d, &p.to, true, false) // the first failure to save has been reported
			}
			d.CloseFile()
			waiting = append(waiting, p)
			continue
		}
		s.Retire(d)
	}
	return published, waiting
}

// sendOnce sends a draft unless an earlier attempt, or an earlier run, has.
func (s *Store) sendOnce(p *postponed) (sent bool, err error) {
	defer p.to.Hurry()()
	if p.draft.HasRow() {
		p.searched = max(p.searched, p.draft.from)
		if found, err := s.config.Producer.WasSent(&p.to, p.draft.id, &p.searched); found || err != nil {
			return false, err
		}
	}
	if err := s.config.Producer.Probe(&p.to); err != nil {
		return false, err
	}
	err = s.Send(p.draft, &p.to)
	return err == nil, err
}

// SetAside keeps the bytes of a draft that can never be published, and says what became of them.
func (d *Draft) SetAside() (outcome string, err error) {
	path, err := d.setAside("", false)
	if errors.Is(err, fs.ErrNotExist) && d.file != "" {
		return "its file is gone", nil
	}
	return "is set aside as " + path, err
}

// Abandon sets aside the bytes of a "line" or "file" whose writer is cut off by a stop, and returns a
// sentence that says so. More bytes may have been on their way, so only the version that a close
// or fsync has saved becomes a message, at the next start, as after a crash.
func (d *Draft) Abandon(kind, path string) (note string) {
	if d.size == 0 {
		return ""
	}
	const maxLabel = 170 // with two ids and the suffix, a name has 255 bytes at most
	label, link := url.PathEscape(path), "."
	if d.HasRow() {
		link = savedAs(d.id)
	}
	aside, err := d.setAside(label[:min(len(label), maxLabel)]+link, d.HasRow())
	if err != nil {
		return fmt.Sprintf("an unfinished %s of %d bytes for %q is no message, and cannot be set aside: %v", kind, d.size, path, err)
	}
	return fmt.Sprintf("an unfinished %s of %d bytes for %q is no message, and is set aside as %s", kind, d.size, path, aside)
}

// setAside puts the bytes in a file whose name starts with prefix. keepFile leaves the present one for a row to refer to.
func (d *Draft) setAside(prefix string, keepFile bool) (path string, err error) {
	if d.file == "" || keepFile {
		err = d.moveToNewFile(d.size)
	}
	if d.CloseFile(); err != nil {
		return "", err
	}
	return d.storage.setAside(d.file, prefix)
}

// DroppedError reports that a draft is lost because its topic is gone.
func DroppedError(d *Draft, cause error) error {
	return fmt.Errorf("a draft of %d bytes was dropped with its topic: %w", d.size, cause)
}

// PostponedError reports that a draft has to wait.
func PostponedError(cause error) error {
	return fmt.Errorf("a draft is kept until it can be published: %w", cause)
}

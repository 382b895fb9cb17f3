package outbox

import (
	"context"
	"time"

	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/outbox/ownfiles"
)

// Unpin lets the oldest message of each name show again, after the group has been moved.
func (s *Service) Unpin(r ownfiles.Root) {
	defer Box{Service: s, Root: r}.lock()()
	for _, key := range s.holders.Keys() {
		if h, _ := s.holders.Peek(key); key.Root == r && h.keepsName() {
			h.Opened, h.Displaced = false, false
			s.holders.put(key, h)
		}
	}
	s.indexes.forget(func(other ownfiles.Root) bool { return other == r })
}

// The unexported methods below need the outbox's lock.

func (b Box) key(name string) nameKey { return nameKey{b.Root, name} }

// holderIn is the chooser of an outbox.
func (b Box) holderIn(x *index, name string) *message {
	if h, ok := b.holders.Peek(b.key(name)); ok && h.keepsName() && x.all[h.Message] != nil && x.all[h.Message].FileName == name {
		return x.all[h.Message]
	}
	return x.byName[name][0]
}

// holder returns the pending message that has a file name.
func (b Box) holder(ctx context.Context, name string) (group.Ref, error) {
	if h, ok := b.holders.Peek(b.key(name)); ok && h.keepsName() {
		if err := b.checkHas(ctx, h.Message, name); !isMissing(err) {
			return h.Message, err
		}
	}
	if known := b.indexes.get(b.Root).byName[name]; len(known) > 0 {
		if err := b.checkHas(ctx, known[0].Ref, name); !isMissing(err) {
			return known[0].Ref, err
		}
	}
	x, err := b.refreshFor(ctx, name, 0)
	if err != nil {
		return group.Ref{}, err
	}
	if len(x.byName[name]) == 0 {
		return group.Ref{}, errNoEntry
	}
	return x.byName[name][0].Ref, nil
}

// checkHas returns nil if a message is pending and has a file name. Once a topic of dead letters is made anew, a Ref may mean another.
func (b Box) checkHas(ctx context.Context, m group.Ref, name string) error {
	l, err := b.Sub.Find(ctx, m)
	if err == nil && l.FileName != name {
		return errNoEntry
	}
	return err
}

// ModTime returns a message's store time, or a later one if that could make it pass for the last of its name.
func (b Box) ModTime(ctx context.Context, e Entry) (time.Time, error) {
	l, err := b.Sub.Label(ctx, e.Message)
	h, _ := b.holders.Peek(b.key(l.FileName))
	if e.Claim != "" && h.Message != e.Message {
		return l.Stored, err
	}
	return h.next(e.Message).modTime(l.Stored), err
}

// NoteOpen records that a program has opened a message, or with read set, that it has read it.
func (b Box) NoteOpen(ctx context.Context, m group.Ref, read bool) {
	defer b.lock()()
	l, err := b.Sub.Label(ctx, m)
	if err != nil {
		return
	}
	if _, claim := b.Sub.Fate(m); claim != "" {
		for _, key := range []nameKey{b.key(claim), b.key(l.FileName)} { // the latter counts if it is put back
			if h, _ := b.holders.Peek(key); read && h.Message == m && !h.Read {
				h.Read, h.ReadAs = true, h.modTime(l.Stored)
				b.holders.put(key, h)
			}
		}
	} else if holder, err := b.holder(ctx, l.FileName); err == nil && holder == m {
		if h := b.holders.of(b.key(l.FileName), m); !h.Opened || read && !h.Read {
			h.Opened, h.Read, h.Alone = true, h.Read || read, false // if it was taken, it has come back
			h.ReadAs = h.modTime(l.Stored)
			b.holders.put(b.key(l.FileName), h)
		}
	}
}

// take runs work that takes a pending message from its name. If final, that is the end of the message for the group.
func (b Box) take(ctx context.Context, m group.Ref, final bool, work func() error) error {
	l, err := b.Sub.Find(ctx, m)
	if err != nil {
		return err
	}
	key, request := b.key(l.FileName), handover.CallOf(ctx).Request
	before := b.holders.of(key, m)
	switch {
	case request != 0 && request == before.Request && before.Took != m: // the last process has served it
		return nil
	case final && before.guards(b.Now()):
		before.Newer = true
		b.holders.put(key, before)
		return errUnread
	}
	x, err := b.refreshFor(ctx, l.FileName, 1)
	if err != nil {
		return err
	}
	h := before
	h.Opened, h.Displaced = false, false
	h.Request, h.Took, h.TookAt, h.Alone = request, m, b.Now(), !x.shared[l.FileName] && !x.window.Full
	b.holders.put(key, h) // first, or a successor could take the next message too
	if err := work(); err != nil {
		b.holders.put(key, before)
		return err
	}
	if h.Alone {
		b.holders.spend(key, h.TookAt)
	}
	return nil
}

// giveName has a message that is about to be pending again replace whichever has its name, as a rename does.
func (b Box) giveName(name string, m group.Ref, displaced bool) {
	old, _ := b.holders.Peek(b.key(name))
	h := old.next(m)
	if old.Message != m && !old.Opened && !old.Read { // nobody can mean the other
		h.Guarded = false
	}
	h.Opened, h.Displaced, h.Alone = true, displaced, false
	b.holders.put(b.key(name), h)
}

// claim runs work that gives a message a claim of that name. If another's claim of that name has timed out,
// its worker may still be going to remove the file.
func (b Box) claim(name string, m group.Ref, work func() error) error {
	old, had := b.holders.Peek(b.key(name))
	h := holding{Message: m, Guarded: had && (old.Message != m || old.guards(b.Now()))}
	if err := work(); err != nil {
		return err
	}
	b.holders.put(b.key(name), h)
	return nil
}

// endClaim runs work that takes a claimed message from its path. If final, that is the end of the message for the group.
func (b Box) endClaim(ctx context.Context, e Entry, final bool, work func() error) error {
	if h, _ := b.holders.Peek(b.key(e.Claim)); final && h.Message == e.Message && h.guards(b.Now()) {
		return errUnread
	}
	b.vacate(ctx, pathOf(e.Claim))
	err := work()
	if err == nil {
		b.holders.Remove(b.key(e.Claim))
	}
	return err
}

// Package outbox shows a subscription's pending messages as a spool folder, in which each has its own file name.
//
// A name in an outbox is one of three things, which are looked for in this order:
//   - A folder or file that a consumer has made, which package ownfiles keeps.
//   - A claimed message, at the path to which a consumer has moved it. Package group keeps that as the claim's name.
//   - At the top, a pending message. Of several with one name, only one shows: the name's holder.
//
// Each call holds its outbox's lock, which is taken before those of groups and of ownfiles.
package outbox

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/moby/locker"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/outbox/ownfiles"
	"mqfs/fusefs/internal/settings"
)

// Config is what a Service needs.
type Config struct {
	Files    *ownfiles.Store
	Settings *settings.Store
	// ParseName finds the only message that can have a name in pending/.
	ParseName func(topic, name string) (group.Ref, bool)
	Handover  *handover.Log
	// Now tells the time; nil is time.Now.
	Now func() time.Time
}

// Service has the outboxes of a mount. Its methods, and those of its boxes, may run concurrently.
type Service struct {
	Config
	locks   locker.Locker
	indexes *indexes
	holders *holders
	attrs   *recent[messageKey, ownfiles.Attr]
}

func New(c Config) *Service {
	if c.Now == nil {
		c.Now = time.Now
	}
	return &Service{Config: c, indexes: newIndexes(), holders: newHolders(c.Handover), attrs: newRecent(messageAttrs.In(c.Handover))}
}

// A Box is one outbox.
type Box struct {
	*Service
	Sub  *group.Subscription
	Root ownfiles.Root
}

func (s *Service) Box(sub *group.Subscription) Box {
	name, topic := sub.Names()
	return Box{s, sub, ownfiles.Root{Group: name, Topic: topic, Epoch: sub.Epoch()}}
}

// Forget drops what is kept for the outboxes that match, whose subscriptions have ended.
func (s *Service) Forget(matches func(ownfiles.Root) bool) error {
	s.indexes.forget(matches)
	s.holders.forget(matches)
	s.attrs.removeIf(func(k messageKey) bool { return matches(k.Root) })
	return s.Files.Forget(matches)
}

func (b Box) lock() (unlock func()) {
	name := b.Root.Group + "/" + b.Root.Topic
	b.locks.Lock(name)
	return func() { _ = b.locks.Unlock(name) } // it fails only if not locked
}

// An Entry is what has a name in an outbox: the consumer's Own folder or file, or else a message.
type Entry struct {
	Name    string
	Own     *ownfiles.Info
	Message group.Ref
	Claim   string // the claim's name, unless the message is pending
}

var errNoEntry = backend.Errorf(backend.ErrNotFound, "the outbox has no such file or folder")

func isMissing(err error) bool { return errors.Is(err, backend.ErrNotFound) }

// Lookup finds what is at a path below the outbox, or returns backend.ErrNotFound.
func (b Box) Lookup(ctx context.Context, p string) (Entry, error) {
	if err := ownfiles.CheckPath(p); err != nil {
		return Entry{}, err
	}
	defer b.lock()()
	return b.lookup(ctx, p)
}

func (b Box) lookup(ctx context.Context, p string) (Entry, error) {
	if e, err := b.placed(ctx, p); !isMissing(err) || strings.Contains(p, "/") {
		return e, err
	}
	m, err := b.holder(ctx, p)
	if isMissing(err) || err == nil && b.holders.of(b.key(p), m).Displaced {
		m, err = b.displaced(ctx, p)
	}
	return Entry{Name: p, Message: m}, err
}

// placed finds what a consumer has put at a path.
func (b Box) placed(ctx context.Context, p string) (Entry, error) {
	if info, found := b.Files.Find(b.Root, p); found {
		return Entry{Name: info.Name, Own: &info}, nil
	}
	m, _, err := b.Sub.Claimed(ctx, claimAt(p))
	return Entry{Name: path.Base(p), Message: m, Claim: claimAt(p)}, err
}

// displaced finds a message that shows under its name in pending/.
func (b Box) displaced(ctx context.Context, name string) (group.Ref, error) {
	m, ok := b.ParseName(b.Root.Topic, name)
	if !ok {
		return m, errNoEntry
	}
	l, err := b.Sub.Find(ctx, m)
	if err != nil {
		return m, err
	}
	if holder, err := b.holder(ctx, l.FileName); err != nil || holder != m || b.nameOf(ctx, m, l.FileName, l.Name) != name {
		return m, cmp.Or(err, errNoEntry)
	}
	return m, nil
}

// nameOf returns the name under which the holder of a file name shows. If the consumer is using that name for something else,
// it is the message's name in pending/. It then stays so, or an rm meant for the other could take the message.
func (b Box) nameOf(ctx context.Context, m group.Ref, fileName, pendingName string) string {
	h := b.holders.of(b.key(fileName), m)
	if !h.Displaced {
		if _, err := b.placed(ctx, fileName); err != nil {
			return fileName
		}
		h.Displaced = true
		b.holders.put(b.key(fileName), h)
	}
	return pendingName
}

// vacate is called before a consumer's file, folder or claim leaves a path.
func (b Box) vacate(ctx context.Context, p string) {
	if strings.Contains(p, "/") {
		return
	}
	if m, err := b.holder(ctx, p); err == nil {
		b.nameOf(ctx, m, p, "")
	}
}

// List returns what is in a folder, or in the outbox itself for "". Pending messages come last, oldest first.
func (b Box) List(ctx context.Context, folder string) ([]Entry, error) {
	defer b.lock()()
	placed := map[string]Entry{}
	claims, err := b.claimsBelow(ctx, folder)
	if err != nil {
		return nil, err
	}
	for _, p := range claims {
		if dir, name := path.Split(p); strings.TrimSuffix(dir, "/") == folder {
			if e, err := b.placed(ctx, p); err == nil {
				placed[name] = e
			}
		}
	}
	for _, info := range b.Files.List(b.Root, folder) {
		placed[info.Name] = Entry{Name: info.Name, Own: &info}
	}
	entries := slices.SortedFunc(maps.Values(placed), func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	if folder != "" {
		return entries, nil
	}
	x, err := b.refresh(ctx)
	if err != nil {
		return nil, err
	}
	for _, m := range x.shown(b.holderIn) {
		name := m.FileName
		if _, taken := placed[name]; taken || b.holders.of(b.key(name), m.Ref).Displaced {
			name = b.nameOf(ctx, m.Ref, m.FileName, m.Name)
		}
		if _, taken := placed[name]; !taken && (name == m.FileName || len(x.byName[name]) == 0) {
			entries = append(entries, Entry{Name: name, Message: m.Ref})
		}
	}
	return entries, nil
}

// claimsBelow returns the paths of the claimed messages in a folder, at any depth.
func (b Box) claimsBelow(ctx context.Context, folder string) (paths []string, _ error) {
	names, err := b.Sub.Claims(ctx)
	prefix := strings.TrimSuffix(claimAt(folder), "/") + "/"
	for _, name := range names {
		if strings.HasPrefix(name, prefix) {
			paths = append(paths, pathOf(name))
		}
	}
	return paths, err
}

// ListingTime returns when the listing of the outbox itself last changed.
func (b Box) ListingTime(ctx context.Context) (time.Time, error) {
	pending, err := b.Sub.ListingTime(ctx, false)
	if err != nil {
		return pending, err
	}
	claims, err := b.Sub.ListingTime(ctx, true)
	top, _ := b.Files.Find(b.Root, "")
	return slices.MaxFunc([]time.Time{pending, claims, top.ModTime()}, time.Time.Compare), err
}

// Hidden and Name make a Service the group.Lens of outboxes.
func (s *Service) Hidden(ctx context.Context, sub *group.Subscription) ([]group.Ref, error) {
	b := s.Box(sub)
	defer b.lock()()
	x, err := b.refresh(ctx)
	if err != nil {
		return nil, err
	}
	return x.hidden(b.holderIn), nil
}

func (s *Service) Name(ctx context.Context, sub *group.Subscription, m group.Ref, l group.Label) string {
	b := s.Box(sub)
	defer b.lock()()
	return b.nameOf(ctx, m, l.FileName, l.Name)
}

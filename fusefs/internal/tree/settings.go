package tree

import (
	"bytes"
	"context"
	"errors"
	"syscall"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/settings"
	"mqfs/fusefs/internal/unique"
)

const (
	kindSetting Kind = "setting"

	maxSetting  = 16 << 10
	hintSetting = "write a value to one of the files here, or the word default; they cannot be replaced by a rename"
)

// settingsDirs is the area of the settings/ of topics and subscriptions.
type settingsDirs struct {
	backend  backend.Backend
	store    *settings.Store
	policies settings.Policies
	groups   *group.Service
	inboxes  *inbox.Set
	unique   *unique.Filter
	errors   *monitor.ErrorLog
}

func (a settingsDirs) rows() table {
	dir := func(ofSubscription bool) *row {
		r := &row{mode: modeDir, steady: true, hint: hintSetting, remove: ignore, setAttr: ignoreAttrs}
		for _, name := range settings.Names(ofSubscription) {
			r.fixed = append(r.fixed, Child{Name: name, kind: kindSetting})
		}
		return r
	}
	ofTopic := dir(false)
	for _, name := range settings.PolicyNames() {
		if c := (Child{Name: name, kind: kindSetting}); a.backend.Capabilities().Policies != nil {
			ofTopic.fixed = append(ofTopic.fixed, c)
		} else { // they only say why they cannot be used, which must not fail a copy of the others
			ofTopic.unlisted = append(ofTopic.unlisted, c)
		}
	}
	file := row{hint: hintSetting, ofEpoch: true, ownerWrites: true, remove: ignore, open: a.open, setAttr: a.setAttr}
	return table{
		"topic/settings":        ofTopic,
		"subscription/settings": dir(true),
		kindSetting: snapshot(file, func(_ context.Context, n *Node) ([]byte, error) {
			if err := a.checkOffered(n); err != nil {
				return nil, err
			}
			return a.text(n), nil
		}),
	}
}

func (s Scope) settingsScope() settings.Scope {
	return settings.Scope{Group: s.Group, Topic: s.Queue.Topic, Epoch: s.Epoch}
}

// valueStore is a settings.Store or settings.Policies.
type valueStore interface {
	Text(scope settings.Scope, name string) string
	Saved(scope settings.Scope, name string) string
	Check(name string, file []byte) error
}

func (a settingsDirs) storeOf(n *Node) valueStore {
	if settings.IsPolicy(n.Name) {
		return a.policies
	}
	return a.store
}

func (a settingsDirs) text(n *Node) []byte {
	return []byte(a.storeOf(n).Text(n.settingsScope(), n.Name))
}

func (a settingsDirs) checkOffered(n *Node) error {
	switch {
	case !settings.IsPolicy(n.Name) || a.backend.Capabilities().Policies != nil:
		return nil
	case n.Name == settings.UniqueKeys:
		return refusal.New(syscall.ENOTSUP, "a broker stores whatever its producers send, and a mount cannot stop the others", "have consumers skip the keys that they have seen, or use a store")
	}
	return refusal.New(syscall.ENOTSUP, "the brokers of a cluster delete by their own settings, which are alike for all topics",
		"set fileReservedTime in each broker's broker.conf")
}

// isFinal reports whether a setting does what cannot be undone, so that no part of a value may come into force.
func isFinal(n *Node) bool {
	return settings.IsPolicy(n.Name) || n.Name == settings.MaxAttempts || n.Name == settings.Tags
}

// checkCut keeps a truncation from making 1 byte of 10GB.
func checkCut(n *Node, file []byte, size int64) error {
	if isFinal(n) && size > 0 && size < int64(len(bytes.TrimRight(file, " \t\r\n"))) {
		return refusal.New(syscall.EINVAL, "cutting "+n.Name+" short would make another value of it", "write the whole value")
	}
	return nil
}

// readIfAsked returns a snapshot's content, unless the open is only for writing.
func (n *Node) readIfAsked(ctx context.Context, call Call) (Content, error) {
	if call.Flags&syscall.O_ACCMODE == syscall.O_WRONLY {
		return nil, nil
	}
	return n.row.read(ctx, n)
}

func (a settingsDirs) open(ctx context.Context, call Call, n *Node) (f File, err error) {
	if err := a.checkOffered(n); err != nil {
		return f, err
	}
	if f.Content, err = n.readIfAsked(ctx, call); err != nil || call.OnlyReads() {
		return f, err
	}
	w := &settingWriter{settingsDirs: a, node: n, kept: settingStates.Of(ctx)}
	var resumed bool
	if w.state, resumed = w.kept.Get(); !resumed {
		w.state = settingState{Changed: call.Flags&syscall.O_TRUNC != 0}
		if !w.state.Changed {
			w.state.File = a.text(n)
		}
		w.kept.Put(w.state)
	}
	f.Writer = w
	return f, nil
}

// setAttr serves truncate. The other changes succeed and do nothing, so that cp -p can copy settings.
func (a settingsDirs) setAttr(ctx context.Context, _ Caller, n *Node, change AttrChange) error {
	if change.Size == nil {
		return nil
	}
	if w, ok := change.Through.(*settingWriter); ok {
		return w.truncate(ctx, *change.Size)
	}
	if err := a.checkOffered(n); err != nil {
		return err
	}
	text := a.text(n)
	if err := checkCut(n, text, *change.Size); err != nil {
		return err
	}
	if err := a.set(ctx, n, text[:min(int64(len(text)), *change.Size)]); err != nil {
		return err
	}
	return a.store.Sync()
}

// checkOwner keeps a file that has outlived its topic or subscription from changing a later one.
func (a settingsDirs) checkOwner(ctx context.Context, n *Node) error {
	err := n.checkEpoch(ctx, a.backend)
	if err == nil && n.Group != "" {
		_, err = a.backend.Subscription(ctx, n.Group, n.Queue.Topic)
	}
	if errors.Is(err, backend.ErrNotFound) || errors.Is(err, backend.ErrGone) {
		return backend.Errorf(backend.ErrGone, "what this setting belongs to has been deleted")
	}
	return err
}

// set puts a user's file in force.
func (a settingsDirs) set(ctx context.Context, n *Node, file []byte) error {
	if err := a.checkOwner(ctx, n); err != nil {
		return err
	}
	if settings.IsPolicy(n.Name) {
		defer a.groups.Consumption.Note(n.Queue.Topic)
		defer a.unique.Note(n.Queue.Topic)
		return a.policies.Set(ctx, n.settingsScope(), n.Name, file)
	}
	if err := a.store.Set(n.settingsScope(), n.Name, file); err != nil {
		return err
	}
	if n.Group != "" {
		return a.groups.UpdatePolicy(ctx, n.Group, n.Queue.Topic)
	}
	a.inboxes.PublishRested() // a shorter quiet has ended some rests, and the next command should see those messages
	return nil
}

// ignoreAttrs is the setAttr of a fixed directory that cp -pr and rsync -a may take for a folder of their own.
func ignoreAttrs(context.Context, Caller, *Node, AttrChange) error { return nil }

package tree

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"syscall"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/settings"
)

const (
	kindSetting Kind = "setting"

	maxSetting  = 16 << 10
	hintSetting = "write a value to one of the files here, or the word default; they cannot be replaced by a rename"
)

// settingsDirs is the area of the settings/ of topics and subscriptions.
type settingsDirs struct {
	backend backend.Backend
	store   *settings.Store
	inboxes *inbox.Set
	errors  *monitor.ErrorLog
}

func (a settingsDirs) rows() table {
	dir := func(ofSubscription bool) *row {
		r := &row{mode: modeDir, steady: true, hint: hintSetting, remove: ignore, setAttr: ignoreAttrs}
		for _, name := range settings.Names(ofSubscription) {
			r.fixed = append(r.fixed, Child{Name: name, kind: kindSetting})
		}
		return r
	}
	file := row{hint: hintSetting, ofEpoch: true, ownerWrites: true, remove: ignore, open: a.open, setAttr: a.setAttr}
	return table{
		"topic/settings":        dir(false),
		"subscription/settings": dir(true),
		kindSetting: snapshot(file, func(_ context.Context, n *Node) ([]byte, error) {
			return []byte(a.store.Text(n.settingsScope(), n.Name)), nil
		}),
	}
}

func (s Scope) settingsScope() settings.Scope {
	return settings.Scope{Group: s.Group, Topic: s.Queue.Topic, Epoch: s.Epoch}
}

func (a settingsDirs) open(ctx context.Context, call Call, n *Node) (f File, err error) {
	if call.Flags&syscall.O_ACCMODE != syscall.O_WRONLY {
		if f.Content, err = n.row.read(ctx, n); err != nil || call.OnlyReads() {
			return f, err
		}
	}
	w := &settingWriter{settingsDirs: a, node: n, kept: settingStates.Of(ctx)}
	var resumed bool
	if w.state, resumed = w.kept.Get(); !resumed {
		w.state = settingState{Changed: call.Flags&syscall.O_TRUNC != 0}
		if !w.state.Changed {
			w.state.File = []byte(a.store.Text(n.settingsScope(), n.Name))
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
		w.truncate(*change.Size)
		return nil
	}
	text := a.store.Text(n.settingsScope(), n.Name)
	if err := a.set(ctx, n, []byte(text[:min(int64(len(text)), *change.Size)])); err != nil {
		return err
	}
	return a.store.Sync()
}

// set keeps a file that has outlived its topic or subscription from changing a later one.
func (a settingsDirs) set(ctx context.Context, n *Node, file []byte) error {
	first, err := a.backend.QueueAt(ctx, n.Queue.Topic, 0)
	if err == nil && n.Group != "" {
		_, err = a.backend.Subscription(ctx, n.Group, n.Queue.Topic)
	}
	if errors.Is(err, backend.ErrNotFound) || err == nil && first.Epoch != n.Epoch {
		return backend.Errorf(backend.ErrGone, "what this setting belongs to has been deleted")
	} else if err != nil {
		return err
	}
	if err := a.store.Set(n.settingsScope(), n.Name, file); err != nil {
		return err
	}
	if n.Group == "" { // a shorter quiet has ended some rests, and the next command should see those messages
		a.inboxes.PublishRested()
	}
	return nil
}

// settingState is a settingWriter between two calls.
type settingState struct {
	File      []byte // as it would be on a disk
	Applied   bool   // this open has changed the setting
	Before    string // what it was until then
	Changed   bool   // File is not in force yet
	Refusal   *refusal.Error
	LastWrite uint64
}

var settingStates = handover.DefineSlot[settingState]("settings")

// settingWriter puts its file in force at each write, where a shell hears errors. After one, the old value is back.
type settingWriter struct {
	settingsDirs
	node *Node
	kept handover.Slot[settingState]

	mu    sync.Mutex
	state settingState
}

// startOfValue matches what a program that writes in pieces may have sent of the word default.
var startOfValue = regexp.MustCompile(`(?i)^\x{feff}?\s*(|d|de|def|defa|defau|defaul)$`)

func (w *settingWriter) WriteAt(ctx context.Context, p []byte, off int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &w.state
	if s.Refusal != nil {
		return s.Refusal
	}
	defer func() { w.kept.Put(*s) }()
	if request := handover.CallOf(ctx).Request; request == 0 || request != s.LastWrite {
		if off == Append {
			defer w.store.LockAppends()()
			if !s.Changed && bytes.HasSuffix(s.File, []byte("\n")) { // others may have added to it since
				s.File = []byte(w.store.Text(w.node.settingsScope(), w.node.Name))
			}
			off = int64(len(s.File))
		}
		if off > maxSetting-int64(len(p)) {
			w.refuse(ctx, refusal.New(syscall.EFBIG, fmt.Sprintf("a setting may have %d bytes", maxSetting), "give a shorter value"))
			return s.Refusal
		}
		s.File, s.Changed, s.LastWrite = resized(s.File, max(len(s.File), int(off)+len(p))), true, request
		copy(s.File[off:], p)
		w.kept.Put(*s) // first, so that a successor does not add the bytes again
	}
	if s.Changed && (bytes.HasSuffix(s.File, []byte("\n")) || !startOfValue.Match(s.File)) {
		w.apply(ctx)
	}
	return w.failure()
}

// resized returns a copy, since the handover may hold the original.
func resized(b []byte, size int) []byte {
	other := make([]byte, size)
	copy(other, b)
	return other
}

func (w *settingWriter) truncate(size int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state.File, w.state.Changed = resized(w.state.File, int(min(size, maxSetting))), true
	w.kept.Put(w.state)
}

func (w *settingWriter) apply(ctx context.Context) {
	s := &w.state
	if s.Changed = false; !s.Applied {
		s.Before = w.store.Saved(w.node.settingsScope(), w.node.Name)
	}
	if err := w.set(ctx, w.node, s.File); err != nil {
		w.refuse(ctx, err)
	} else {
		s.Applied = true
	}
}

func (w *settingWriter) refuse(ctx context.Context, err error) {
	w.state.Changed, w.state.Refusal = false, new(refusal.Explain(err))
	if w.state.Applied {
		_ = w.set(ctx, w.node, []byte(w.state.Before)) // the first failure is the one to tell
	}
}

func (w *settingWriter) failure() error {
	if w.state.Refusal == nil {
		return nil
	}
	return w.state.Refusal
}

// Flush leaves an empty file to Release, since a shell closes a copy of the descriptor before it writes.
func (w *settingWriter) Flush(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state.Changed && len(w.state.File) > 0 {
		w.apply(ctx)
		w.kept.Put(w.state)
	}
	return cmp.Or(w.store.Sync(), w.failure())
}

func (w *settingWriter) Sync(ctx context.Context) error { return w.Flush(ctx) }

// Release empties a setting whose file was only truncated.
func (w *settingWriter) Release(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state.Changed {
		if w.apply(ctx); cmp.Or(w.store.Sync(), w.failure()) != nil {
			_ = w.errors.Record(w.node.Path, cmp.Or(w.failure(), w.store.Sync())) // no caller hears a release
		}
	}
	return nil
}

// Abandon keeps a stop from emptying a setting whose writer has not got to its value.
func (w *settingWriter) Abandon() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state.Changed = false
	return ""
}

// Unfinished cannot wait for mu. To say yes only makes the topic's next call wait for the release.
func (*settingWriter) Unfinished() bool { return true }

// ignoreAttrs is the setAttr of a fixed directory that cp -pr and rsync -a may take for a folder of their own.
func ignoreAttrs(context.Context, Caller, *Node, AttrChange) error { return nil }

package tree

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"regexp"
	"sync"
	"syscall"

	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/refusal"
)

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
// A setting that isFinal is only checked then. It comes into force at a close, when no more of it can be on its way.
type settingWriter struct {
	settingsDirs
	node *Node
	kept handover.Slot[settingState]

	mu    sync.Mutex
	state settingState
}

// wholeValue matches a line, in UTF-8 or UTF-16, or a word or size to which nothing could be added.
var wholeValue = regexp.MustCompile(`(?i)(\n\x00?|[a-z]{3}|[0-9 kmgt]b)$`)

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
				s.File = w.text(w.node)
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
		if !isFinal(w.node) {
			w.apply(ctx)
		} else if err := cmp.Or(w.checkOwner(ctx, w.node), w.storeOf(w.node).Check(w.node.Name, s.File)); err != nil {
			w.refuse(ctx, err)
		}
	}
	return w.failure()
}

// resized returns a copy, since the handover may hold the original.
func resized(b []byte, size int) []byte {
	other := make([]byte, size)
	copy(other, b)
	return other
}

func (w *settingWriter) truncate(ctx context.Context, size int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := checkCut(w.node, w.state.File, size); err != nil {
		w.refuse(ctx, err)
	} else if w.state.Refusal == nil {
		w.state.File, w.state.Changed = resized(w.state.File, int(min(size, maxSetting))), true
	}
	w.kept.Put(w.state)
	return w.failure()
}

func (w *settingWriter) apply(ctx context.Context) {
	s := &w.state
	if s.Changed = false; !s.Applied {
		s.Before = w.storeOf(w.node).Saved(w.node.settingsScope(), w.node.Name)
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
// It may do so between two writes too, so the same goes for a final value that could go on.
func (w *settingWriter) Flush(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state.Changed && len(w.state.File) > 0 && (!isFinal(w.node) || wholeValue.Match(w.state.File)) {
		w.apply(ctx)
		w.kept.Put(w.state)
	}
	return cmp.Or(w.store.Sync(), w.failure())
}

func (w *settingWriter) Sync(ctx context.Context) error { return w.Flush(ctx) }

// Release applies what Flush has left.
func (w *settingWriter) Release(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state.Changed {
		w.apply(ctx)
		if err := cmp.Or(w.failure(), w.store.Sync()); err != nil {
			_ = w.errors.Record(w.node.Path, err) // no caller hears a release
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

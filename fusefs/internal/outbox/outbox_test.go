package outbox

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/outbox/ownfiles"
	"mqfs/fusefs/internal/settings"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func TestFates(t *testing.T) {
	rules := settings.Defaults(nil, "")
	for _, c := range []struct {
		own, from, to string
		want          fate
	}{
		{"a", "a", "b", claimed}, {"a", "a", "work/a", claimed}, {"a", "a", "undone/a", claimed}, {"a", "a", "done", claimed},
		{"a", "a", "done/a", done}, {"a", "work/a", "work/.camel/a", done}, {"a", "a", "ARCHIVE/2026/b", done},
		{"a", "a", "a.done", done}, {"a.csv", "a.csv", "a.OK", done}, {"a", "a.busy", "a.bak", done}, {"a.ok", "a.ok", "a.ok.ok", done},
		{"a.ok", "a.ok", "work/a.ok", claimed}, {"a.ok", "a.ok", "7-a.ok", claimed}, {"a.ok", "a.ok.7", "work/a.ok", claimed},
		{"a.ok", "a.ok.7", "a.ok", putBack}, {"a", "work/a", "a", putBack}, {"0-0", "work/0-0", "0-0", putBack},
		{"a", "a", "error/a", failed}, {"a", "a", "done/failed/a.done", failed},
	} {
		if got := fateOf(&rules, group.Label{Name: "0-0", FileName: c.own}, c.from, c.to); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestEachClaimHasANameOfItsOwnInClaimed(t *testing.T) {
	for _, p := range []string{"a", "work/a", "work%2Fa", "100%/\xff"} {
		name := ListedClaim(claimAt(p))
		if claim, ok := ClaimListedAs(name); !ok || claim != claimAt(p) || strings.Contains(name, "/") {
			t.Errorf("%q is listed as %q, which gives %q", p, name, claim)
		}
	}
}

func TestAConsumerThatReadsNothingWaitsOnlyBriefly(t *testing.T) {
	r := newRig(t)
	r.send(0, "go")
	r.send(0, "go")
	r.must(r.Remove(ctx, "go", false))
	if err := r.Remove(ctx, "go", false); !errors.Is(err, errUnread) {
		t.Fatalf("a second rm at once gave %v", err)
	}
	r.now = r.now.Add(unreadGuard)
	r.must(r.Remove(ctx, "go", false))
}

// Each story has two messages called x. Its last call is meant for one, and would take the other unread.
func TestACallMeantForAnotherMessageIsRefused(t *testing.T) {
	timeOut := func(r *rig) { r.now = r.now.Add(time.Hour) }
	for name, story := range map[string]func(r *rig, first, second group.Ref) error{
		"the first is put back while the second is open": func(r *rig, _, second group.Ref) error {
			r.must(r.Rename(ctx, "x", "x.mine"))
			r.NoteOpen(ctx, second, false)
			r.must(r.Rename(ctx, "x.mine", "x"))
			return r.Remove(ctx, "x", false)
		},
		"the second is claimed where the first timed out": func(r *rig, _, second group.Ref) error {
			r.must(r.Rename(ctx, "x", "x.mine"))
			r.NoteOpen(ctx, second, false)
			timeOut(r)
			r.must(r.Rename(ctx, "x", "x.mine"))
			return r.Remove(ctx, "x.mine", false)
		},
		"the first has gone by way of pending/": func(r *rig, first, _ group.Ref) error {
			r.NoteOpen(ctx, first, true)
			r.must(r.Sub.Acknowledge(ctx, first))
			return r.Rename(ctx, "x", "x.done")
		},
	} {
		r := newRig(t)
		if err := story(r, r.send(0, "x"), r.send(0, "x")); !errors.Is(err, errUnread) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAnOpenMessageKeepsItsName(t *testing.T) {
	r := newRig(t)
	_, second := r.send(0, "x"), r.send(0, "x")
	r.must(r.Rename(ctx, "x", "x.mine"))
	r.NoteOpen(ctx, second, false)
	r.now = r.now.Add(time.Hour)
	if e, err := r.Lookup(ctx, "x"); e.Message != second {
		t.Errorf("once the first is back, x is %+v, %v", e, err)
	}
}

func TestAMessageDoesNotTakeTheNameThatAConsumerFrees(t *testing.T) {
	r := newRig(t)
	r.must(r.Mkdir(ctx, "x", ownfiles.Attr{}))
	m := r.send(0, "x")
	r.must(r.Remove(ctx, "x", false))
	if err := r.Remove(ctx, "x", false); !isMissing(err) || r.walk("", map[string]Entry{})["0-0"].Message != m {
		t.Errorf("a second rm gave %v, and left %v", err, r.walk("", map[string]Entry{}))
	}
}

func TestAKeyMayBeAnotherMessagesNameInPending(t *testing.T) {
	r := newRig(t)
	first, second := r.send(0, ""), r.send(0, "0-0")
	for _, m := range []group.Ref{first, second} {
		if listed := r.walk("", map[string]Entry{}); len(listed) != 1 || listed["0-0"].Message != m {
			t.Fatalf("listed: %v", listed)
		}
		r.NoteOpen(ctx, m, true)
		r.must(r.Remove(ctx, "0-0", false))
	}
}

func TestFinishedNamesAreForgotten(t *testing.T) {
	r := newRig(t)
	for i := range 300 {
		name := fmt.Sprint("file", i)
		r.NoteOpen(ctx, r.send(0, name), true)
		r.must(r.Remove(ctx, name, false))
		r.now = r.now.Add(time.Second)
	}
	if kept := r.holders.Len(); kept > 61 {
		t.Errorf("%d names are kept", kept)
	}
}

func TestAFullOutboxReadsEachMessageOnce(t *testing.T) {
	const count = 10_500
	r := newRig(t)
	for i := range count {
		r.send(int32(i%2), fmt.Sprint("file", i/2))
	}
	r.now = r.now.Add(time.Hour)
	for left := count; left > 0; {
		entries, err := r.List(ctx, "")
		r.must(err)
		if len(entries) == 0 {
			t.Fatalf("%d messages do not show", left)
		}
		for _, e := range entries {
			r.NoteOpen(ctx, e.Message, true)
			r.must(r.Remove(ctx, e.Name, false))
			if _, err := r.Lookup(ctx, e.Name+".lock"); !isMissing(err) {
				t.Fatal(err)
			}
		}
		left -= len(entries)
	}
	if read, _ := r.store.Traffic().Out.Totals(); read > count {
		t.Errorf("%d messages were read, for %d", read, count)
	}
}

// A model knows what has become of each message, and which must be read before they may go.
type model struct {
	*rig
	keys    map[group.Ref]string // of the messages that are not acknowledged
	claims  map[group.Ref]string // their paths
	read    map[group.Ref]bool
	guarded map[group.Ref]bool
	dead    int64
}

func (m *model) fileName(ref group.Ref) string { return cmp.Or(m.keys[ref], pendingName(ref, "")) }

// took notes that a message has left its name. The one that shows next is guarded if it was waiting and the first was read.
func (m *model) took(e Entry, before map[string]Entry) {
	if key := m.keys[e.Message]; e.Claim == "" && key != "" && m.read[e.Message] && before[key].Message == e.Message {
		if next, err := m.Lookup(ctx, key); err == nil && next.Own == nil && next.Claim == "" && next.Message != e.Message {
			m.guarded[next.Message] = !m.read[next.Message]
		}
	}
}

func (m *model) finished(e Entry) {
	if e.Claim == "" && m.guarded[e.Message] && !m.read[e.Message] {
		m.t.Fatalf("%v was acknowledged unread, by a call that may have been meant for the one before", e.Message)
	}
	delete(m.keys, e.Message)
	delete(m.claims, e.Message)
}

func (m *model) check() {
	listed := m.walk("", map[string]Entry{})
	shown, names := map[group.Ref]string{}, map[string]int{}
	for p, e := range listed {
		found, err := m.Lookup(ctx, p)
		if err != nil || found.Message != e.Message || found.Claim != e.Claim || (found.Own == nil) != (e.Own == nil) {
			m.t.Fatalf("%s is listed as %+v, but found as %+v, %v", p, e, found, err)
		}
		if e.Own != nil {
			continue
		}
		if _, live := m.keys[e.Message]; !live || shown[e.Message] != "" || (e.Claim != "") != (m.claims[e.Message] != "") {
			m.t.Fatalf("%+v should not be at %s", e, p)
		}
		if shown[e.Message] = p; e.Claim == "" {
			names[m.fileName(e.Message)]++
		}
	}
	for ref := range m.keys {
		switch p, key := m.claims[ref], m.fileName(ref); {
		case p != "" && shown[ref] != p:
			m.t.Fatalf("the claim at %s shows as %q", p, shown[ref])
		case p == "" && names[key] != 1:
			m.t.Fatalf("%d pending messages with the key %q show, in %v", names[key], key, shown)
		}
	}
	lag, err := m.Sub.Lag(ctx)
	m.must(err)
	var dead int64
	if queues, err := m.store.Queues(ctx, "%DLQ%g"); err == nil {
		dead = int64(queues[0].Next)
	}
	if lag.Lag != int64(len(m.keys)) || dead != m.dead {
		m.t.Fatalf("a lag of %d and %d dead letters, want %d and %d", lag.Lag, dead, len(m.keys), m.dead)
	}
}

// moved applies the move of one message.
func (m *model) moved(e Entry, from, to string) {
	rules := settings.Defaults(nil, "")
	switch fateOf(&rules, group.Label{Name: pendingName(e.Message, ""), FileName: m.fileName(e.Message)}, from, to) {
	case failed:
		m.dead++
		fallthrough
	case done:
		m.finished(e)
	case putBack:
		if e.Claim != "" {
			delete(m.claims, e.Message)
			clear(m.guarded) // it has taken the name from whichever had it
			return
		}
		fallthrough
	case claimed:
		m.claims[e.Message] = to
		delete(m.guarded, e.Message)
		delete(m.read, e.Message) // if it comes back, that was long ago
	}
}

func TestRandomCallsAgainstModel(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "b", "a.busy", "a.done", "work", "done", "failed"})
	rapid.Check(t, func(t *rapid.T) {
		m := &model{rig: newRig(t), keys: map[group.Ref]string{}, claims: map[group.Ref]string{}, read: map[group.Ref]bool{}, guarded: map[group.Ref]bool{}}
		pick := func(t *rapid.T, wanted func(Entry) bool) (string, Entry, map[string]Entry) {
			all := m.walk("", map[string]Entry{})
			paths := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(p string) bool { return !wanted(all[p]) })
			if len(paths) == 0 {
				t.Skip()
			}
			p := rapid.SampledFrom(paths).Draw(t, "path")
			return p, all[p], all
		}
		isFolder := func(e Entry) bool { return e.Own != nil && e.Own.Folder }
		newPath := func(t *rapid.T) string {
			folders := []string{"", ""}
			for p, e := range m.walk("", map[string]Entry{}) {
				if isFolder(e) {
					folders = append(folders, p)
				}
			}
			slices.Sort(folders)
			return path.Join(rapid.SampledFrom(folders).Draw(t, "folder"), names.Draw(t, "name"))
		}
		send := func(t *rapid.T) {
			key := rapid.SampledFrom([]string{"a", "a", "a", "b", "work", ""}).Draw(t, "key")
			m.keys[m.send(rapid.Int32Range(0, 1).Draw(t, "queue"), key)] = key
		}
		t.Repeat(map[string]func(*rapid.T){
			"": func(*rapid.T) { m.check() }, "send": send, "send more": send,
			"read": func(t *rapid.T) {
				_, e, _ := pick(t, func(e Entry) bool { return e.Own == nil && e.Claim == "" })
				m.NoteOpen(ctx, e.Message, true)
				m.read[e.Message] = true
			},
			"mkdir": func(t *rapid.T) { _ = m.Mkdir(ctx, newPath(t), ownfiles.Attr{}) },
			"create": func(t *rapid.T) {
				if f, err := m.Create(ctx, newPath(t), ownfiles.Attr{}); err == nil {
					m.must(f.Close())
				}
			},
			"remove": func(t *rapid.T) {
				p, e, before := pick(t, func(Entry) bool { return true })
				if m.Remove(ctx, p, false) == nil && e.Own == nil {
					m.took(e, before)
					m.finished(e)
				}
			},
			"rename": func(t *rapid.T) {
				from, e, before := pick(t, func(Entry) bool { return true })
				to := newPath(t)
				if from == to || m.Rename(ctx, from, to) != nil {
					return
				}
				if e.Own == nil {
					m.took(e, before)
					m.moved(e, from, to)
				}
				for p, below := range before {
					if rest, ok := strings.CutPrefix(p, from+"/"); ok && below.Own == nil {
						m.moved(below, p, to+"/"+rest)
					}
				}
			},
			"wait": func(*rapid.T) {
				m.now = m.now.Add(time.Hour)
				clear(m.claims)
			},
		})
	})
}

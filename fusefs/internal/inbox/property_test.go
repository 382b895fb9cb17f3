package inbox

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/internal/vfs/memfs"

	. "mqfs/fusefs/internal/ingest/ingesttest"
)

var (
	seeds    = flag.Uint64("seeds", 80, "how many random sequences of calls to play")
	onlySeed = flag.Uint64("seed", 0, "play only the sequence with this seed")
)

const (
	callsPerSeed = 120

	suffixName  = "a.writing"
	madeUpName  = "sedAbC123"
	patternName = "c.up"
)

var (
	fileNames   = []string{"a", "a", "b", "a.tmp", "a.done", suffixName, madeUpName, patternName}
	folderNames = []string{"d", "e", "d.tmp"}
)

// TestRandomCalls plays file calls against an inbox and against the model, with kills and power cuts in and between them.
// No byte that a writer was told is stored may be lost, and no message may hold bytes that nobody wrote.
func TestRandomCalls(t *testing.T) {
	first, last := uint64(1), *seeds
	if *onlySeed != 0 {
		first, last = *onlySeed, *onlySeed
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			p := &player{rng: rand.New(rand.NewPCG(seed, 0)), rig: newRig(t, Mode{Async: seed%4 == 0, NoIndex: seed%5 == 0})}
			defer func() {
				if t.Failed() {
					t.Logf("after:\n%s\nto repeat it: go test ./fusefs/internal/inbox -run RandomCalls -seed %d", strings.Join(p.calls, "\n"), seed)
				}
			}()
			p.adopt()
			for range callsPerSeed {
				p.step()
			}
			p.drain()
		})
	}
}

type player struct {
	*rig
	rng     *rand.Rand
	m       *model
	opens   []*modelOpen
	calls   []string
	crashed *memfs.FS // what a crash in the present call has left
}

type modelOpen struct {
	*Handle
	link    *modelLink
	writes  bool
	flags   int
	remakes bool // it has found a closed file, and has released none
}

var moves = []struct {
	weight int
	play   func(*player)
}{
	{14, (*player).open}, {16, (*player).write}, {4, (*player).truncate}, {3, (*player).fsync}, {22, (*player).close},
	{7, (*player).move}, {4, (*player).link}, {3, (*player).unlink}, {3, (*player).changeFolder}, {3, (*player).touch},
	{6, (*player).pass}, {3, (*player).changeSetting}, {1, (*player).maintain},
}

func pick[T any](p *player, from []T) T { return from[p.rng.IntN(len(from))] }

func (p *player) note(format string, args ...any) {
	p.calls = append(p.calls, fmt.Sprintf(format, args...))
}

func (p *player) require(holds bool, format string, args ...any) {
	if p.T.Helper(); !holds {
		p.T.Fatalf(format, args...)
	}
}

// step makes one call, and now and then crashes in it or after it.
func (p *player) step() {
	kind, crashes, left := crashKind(p.rng.IntN(2)), p.rng.IntN(25) == 0, p.rng.IntN(6)
	loss := rand.New(rand.NewPCG(p.rng.Uint64(), 0))
	if p.rng.IntN(3) == 0 {
		loss = nil
	}
	crash := func() {
		if p.crashed = p.Disk.Kill(); kind == powerCut {
			p.crashed = p.Disk.Crash(loss)
		}
	}
	p.Disk.SetFault(func(op memfs.Op) error {
		if crashes && p.crashed == nil && op.Mutates() {
			if left--; left < 0 {
				p.note("  crash before %s of %s", op.Kind, op.Path)
				crash()
			}
		}
		return nil
	})
	total := 0
	for _, move := range moves {
		total += move.weight
	}
	for i, n := 0, p.rng.IntN(total); n >= 0; i++ {
		if n -= moves[i].weight; n < 0 {
			moves[i].play(p)
		}
	}
	p.Disk.SetFault(nil)
	p.compare(p.crashed == nil)
	if crashes {
		if p.crashed == nil {
			crash()
		}
		p.recover(kind)
	}
}

// compare matches the new messages with files that were due, and then the inbox with the model.
func (p *player) compare(returned bool) {
	m := p.m
	for _, l := range m.links { // the inbox may notice a new pattern at any time
		if l.listed() && m.matches(l) {
			l.byName = l.byName || l.node.holds.ByName
		}
	}
	take := func(l *modelLink) {
		l.history = append(l.history, snapshot{path: l.path(), data: l.file.data})
		l.published, l.body, l.expires = true, l.file.data, m.now.Add(lingerFor)
		l.acknowledge(kill)
	}
	for _, got := range p.Messages(First)[m.seen:] {
		i := slices.IndexFunc(m.links, func(l *modelLink) bool {
			return m.due(l) && l.node.published() && l.path() == got.Key && l.file.data == got.Body
		})
		p.require(i >= 0, "the message %s, %.20q of %d bytes, is no file that was due", got.Key, got.Body, len(got.Body))
		take(m.links[i])
		m.seen++
	}
	var want []string
	for _, l := range m.links {
		if m.due(l) && l.file.data == "" && l.node.published() {
			take(l)
		}
		p.require(!l.live() || !l.displaced || !m.due(l), "%s was replaced, and is not published", l.path())
		if l.live() && l.file.opens == 0 && !l.held() && !m.matches(l) && !l.file.stuck {
			l.file.rested = true
		}
		if l.listed() {
			want = append(want, fmt.Sprintf("%s %q", l.path(), l.file.data))
		}
	}
	var got []string
	for _, s := range p.files() {
		got = append(got, fmt.Sprintf("%s %q", s.path, s.data))
	}
	slices.Sort(want)
	slices.Sort(got)
	Equal(p.T, got, want)
	Equal(p.T, p.Reports, nil)
	m.record(returned)
}

// files reads the inbox without opening anything, as a close could publish.
func (p *player) files() (found []survivor) {
	nodes := p.node(".").subtree()
	sortByPath(nodes)
	for _, n := range nodes {
		if !n.folder {
			data := make([]byte, n.draft.Size())
			_, _ = n.draft.ReadAt(data, 0) // a failure shows in the bytes
			found = append(found, survivor{path: n.address().key, data: string(data), held: n.state() == Held})
		}
	}
	return found
}

func (p *player) recover(kind crashKind) {
	p.note("restart after a %s", [...]string{"kill", "power cut"}[kind])
	old := p.rig
	p.rig, p.opens, p.crashed = old.restart(p.crashed), nil, nil
	old.Stop()
	found := p.files()
	for _, got := range p.Messages(First)[p.m.settled:] {
		found = append(found, survivor{path: got.Key, data: got.Body, message: true})
	}
	fault := p.m.judge(found, kind)
	p.require(fault == "", "%s", fault)
	if p.Mode.Async && kind == powerCut { // it tells of the drafts that had not been synced
		p.Reports = nil
	}
	p.adopt()
}

// adopt takes what the inbox has for the truth, once that is durable.
func (p *player) adopt() {
	Must(p.T, errors.Join(p.Store.Sync(ctx), p.Drafts.Maintain(), p.settings.Sync()))
	root := p.node(".")
	rules, count := root.rules(), len(p.Messages(First))
	m := &model{
		now: p.now(), quiet: rules.Quiet, hold: strings.Join(rules.Hold, ""), marker: rules.Marker,
		folders: map[string]*modelFolder{".": {name: "."}}, names: map[place]*modelLink{}, seen: count, settled: count,
	}
	files := map[*inode]*modelFile{}
	for _, s := range p.files() {
		n, dir := p.node(s.path), path.Dir(s.path)
		if m.folders[dir] == nil {
			m.folders[dir] = &modelFolder{dir, n.parent.holds.ByName}
		}
		if files[n.inode] == nil {
			files[n.inode] = &modelFile{data: s.data, stuck: n.inode.progress.CutOff, padded: n.inode.progress.CutOff}
		}
		l := m.addLink(files[n.inode], place{m.folders[dir], n.name})
		l.node, l.byName, l.unpaired, l.since, l.history = n, n.holds.ByName, n.holds.Unpaired, n.rest.since, nil
	}
	for _, dir := range root.subtree() {
		if key := dir.address().key; dir.folder && key != "" && m.folders[key] == nil {
			m.folders[key] = &modelFolder{key, dir.holds.ByName}
		}
		for name := range dir.lingering { // of files that the start has published
			dir.lingering[name].unlink()
		}
	}
	p.m = m
	p.compare(true)
}

// drain releases every file, which must then become a message.
func (p *player) drain() {
	for len(p.opens) > 0 {
		p.close()
		p.compare(true)
	}
	p.setting("marker", "off")
	p.setting("quiet", "0")
	for i, l := range slices.Clone(p.m.links) {
		if l.listed() {
			p.renameTo(l, place{p.m.folders["."], fmt.Sprint("last", i)})
			p.compare(true)
		}
	}
	Equal(p.T, p.files(), nil)
	for name := range p.m.folders {
		if name != "." {
			Must(p.T, p.node(name).Remove())
		}
	}
	p.maintain()
	files := slices.DeleteFunc(p.DraftFiles(), func(name string) bool { return p.Mode.Async && strings.HasSuffix(name, ".unpublished") })
	p.require(p.Rows() == 0 && len(files) == 0 && p.Drafts.Memory() == 0, "left over: %d rows, %v and %d bytes of memory", p.Rows(), files, p.Drafts.Memory())
}

func (p *player) pickPlace() place {
	folder := p.m.folders["."]
	if p.rng.IntN(4) == 0 {
		folder = p.m.folders[pick(p, slices.Sorted(maps.Keys(p.m.folders)))]
	}
	return place{folder, pick(p, fileNames)}
}

// pickName returns a name that is listed or lingers, or nil.
func (p *player) pickName() *modelLink {
	for range 5 {
		at := p.pickPlace()
		l := p.m.find(at)
		p.require((l == nil) == (p.node(path.Join(at.folder.name, at.name)) == nil), "a lookup of %s disagrees with the model", at.name)
		if l != nil {
			return l
		}
	}
	return nil
}

func (p *player) pickWriter() *modelOpen {
	if len(p.opens) > 0 {
		if o := pick(p, p.opens); o.writes {
			return o
		}
	}
	return nil
}

// requireGone checks that the links which a call has left due have been published by it.
func (p *player) requireGone(links ...*modelLink) {
	for _, l := range links {
		p.require(!p.m.due(l) || l.node.published(), "%s is due, and is not published", l.path())
	}
}

func (p *player) open() {
	if len(p.opens) >= 3 {
		return
	}
	if p.rng.IntN(6) == 0 {
		p.openToRead()
		return
	}
	m, at := p.m, p.pickPlace()
	flags := pick(p, []int{os.O_WRONLY, os.O_RDWR}) | pick(p, []int{0, 0, os.O_TRUNC, os.O_TRUNC, os.O_EXCL}) | pick(p, []int{0, 0, os.O_APPEND})
	old, truncates := m.find(at), flags&os.O_TRUNC != 0
	if old != nil && old.published && flags&os.O_EXCL != 0 { // the kernel refuses that
		return
	}
	p.note("open %s/%s with %#o", at.folder.name, at.name, flags)
	h, err := owner.Create(p.node(at.folder.name), at.name, flags, Attr{})
	if old != nil && flags&os.O_EXCL != 0 {
		Refused(p.T, err, syscall.EEXIST)
		return
	}
	Must(p.T, err)
	l, remakes := old, false
	if old != nil && !old.published && (!truncates || old.file.opens == 0 && old.held() && h.File() == old.node) {
		remakes = old.file.writers == 0 && !old.unpaired && m.waitingFor(old.folder, old.name) == nil
		m.markAgain(old)
	} else {
		f := &modelFile{changed: true, blank: flags&os.O_RDWR != 0}
		if old != nil && old.published && !truncates && old.node.size > 0 {
			f.follows = true
		}
		if old != nil {
			m.replace(old)
		}
		if l = m.addLink(f, at); m.marker != "" && strings.HasSuffix(at.name, m.marker) {
			m.pair(l)
		}
		if f.follows && !l.held() {
			f.shown = p.read(&Handle{file: old.node})
		}
	}
	l.node = h.File()
	l.file.opens++
	l.file.writers++
	if truncates {
		m.edit(l.file, 0, "")
	}
	p.opens = append(p.opens, &modelOpen{h, l, true, flags, remakes})
}

func (p *player) openToRead() {
	l := p.pickName()
	if l == nil {
		return
	}
	p.note("read %s", l.path())
	h, err := owner.Open(l.node, os.O_RDONLY)
	Must(p.T, err)
	want := l.file.shown + l.file.data
	if l.published && l.body != "" {
		want = l.body
	}
	if !l.published || l.body != "" {
		Equal(p.T, p.read(h), want)
	}
	l.file.opens++
	p.opens = append(p.opens, &modelOpen{Handle: h, link: l})
}

// refusable reports whether a change was refused, as it has to be if must is set.
func (p *player) refusable(f *modelFile, err error, must bool) bool {
	if err == nil {
		p.require(!must && !f.refused, "the change was not refused")
		return false
	}
	// The inbox remembers a file's size for longer than the model does.
	p.require(must || f.refused || errors.Is(err, errContinues), "%v", err)
	p.note("  refused: %v", err)
	if f.refused = true; !f.rested && f.shown == "" {
		for _, l := range f.live() {
			p.m.remove(l)
		}
	}
	return true
}

func (p *player) write() {
	o := p.pickWriter()
	if o == nil {
		return
	}
	f, text := o.link.file, fmt.Sprintf("<%d>", len(p.calls))
	if p.rng.IntN(60) == 0 {
		text += Spilled
	}
	off := pick(p, []int{len(f.data), len(f.data), len(f.data), 0, p.rng.IntN(len(f.data) + 1), len(f.data) + len(f.shown), len(f.data) + 3})
	if p.rng.IntN(40) == 0 {
		off = MaxBody
	}
	var err error
	if o.flags&os.O_APPEND != 0 {
		off, err = len(f.data), o.Write(ctx, []byte(text))
	} else {
		if f.sized && !f.refused {
			p.m.edit(f, len(f.shown), "")
		}
		err = o.WriteAt([]byte(text), int64(off))
	}
	p.note("write %.8s to %s at %d", text, o.link.path(), off)
	if !p.refusable(f, err, off+len(text) > MaxBody || f.follows && off > len(f.data)) {
		p.m.edit(f, off, text)
	}
}

func (p *player) truncate() {
	o := p.pickWriter()
	if o == nil {
		p.truncateByName()
		return
	}
	f := o.link.file
	size := p.rng.IntN(len(f.data) + len(f.shown) + 6)
	p.note("ftruncate %s to %d", o.link.path(), size)
	err := o.Truncate(int64(size))
	if size > 0 && size == len(f.shown) {
		Must(p.T, err)
		f.sized = true
	} else if !p.refusable(f, err, false) {
		p.m.edit(f, size, "")
	}
}

func (p *player) truncateByName() {
	l := p.pickName()
	if l == nil || l.published || l.file.writers > 0 {
		return
	}
	size := p.rng.IntN(len(l.file.data) + 6)
	p.note("truncate %s to %d", l.path(), size)
	Must(p.T, l.node.Truncate(int64(size)))
	l.file.opens++
	l.file.writers++
	p.m.edit(l.file, size, "")
	p.flushed(l.file, true)
	p.released(&modelOpen{link: l, writes: true})
}

func (p *player) flushed(f *modelFile, closes bool) {
	f.closed = f.closed || closes
	against := powerCut
	if closes && p.Mode.Async {
		against = kill
	}
	for _, l := range f.live() {
		l.acknowledge(against)
	}
}

func (p *player) fsync() {
	if o := p.pickWriter(); o != nil {
		p.note("fsync %s", o.link.path())
		if !p.refusable(o.link.file, o.Sync(ctx), false) {
			p.flushed(o.link.file, false)
		}
	}
}

// close is that of a copy of a descriptor, or of the last, by a process that lives or one that has been killed.
func (p *player) close() {
	if len(p.opens) == 0 {
		return
	}
	i := p.rng.IntN(len(p.opens))
	o, thread, last := p.opens[i], pick(p, []uint32{1, 1, 1, dying}), p.rng.IntN(5) > 0
	f := o.link.file
	p.note("close %s by thread %d, last: %t", o.link.path(), thread, last)
	o.ClosedBy(thread)
	err := o.Flush(ctx)
	if o.writes && f.follows && f.gaps && !f.refused { // it is saved all the same
		Refused(p.T, err, errContinues)
		err = nil
	}
	if o.writes && !p.refusable(f, err, false) {
		f.died = f.died || thread == dying && f.changed
		p.flushed(f, true)
	}
	if last {
		p.m.record(p.crashed == nil) // a crash can come between the two
		p.opens = slices.Delete(p.opens, i, i+1)
		Must(p.T, o.Release(ctx))
		p.released(o)
	}
}

func (p *player) released(o *modelOpen) {
	m, f := p.m, o.link.file
	if f.opens--; o.writes {
		f.writers--
	}
	if o.writes && f.writers == 0 {
		if l := o.link; o.remakes && !f.changed && f.data == "" && l.listed() && !l.held() && m.marker != "" && strings.HasSuffix(l.name, m.marker) {
			l.unpaired = true
		}
		if f.changed {
			// The inbox may not know which bytes a file has lacked, so it may go on holding one that has no zeros left.
			f.stuck = o.link.node.inode.progress.CutOff
			p.require(f.stuck || f.whole() && (!f.refused || f.shown != "" || len(f.live()) == 0), "%s lacks some bytes, and is not held", o.link.path())
			p.require(!f.stuck || f.refused || f.doubted || len(f.unwritten) > 0 && (f.died || f.blank), "%s is whole, and is held", o.link.path())
			for _, l := range f.live() {
				l.since = m.now
			}
		}
		f.changed, f.refused, f.blank, f.follows, f.closed, f.sized = false, false, false, false, false, false
		if !f.stuck {
			f.accept()
		}
	}
	if f.opens > 0 {
		return
	}
	for _, l := range f.live() {
		if m.pair(l); l.displaced && f.stuck {
			m.remove(l)
		}
	}
	p.requireGone(f.live()...)
}

func (p *player) move() {
	if l := p.pickName(); l != nil {
		p.renameTo(l, p.pickPlace())
	}
}

func (p *player) renameTo(l *modelLink, to place) {
	p.note("rename %s to %s/%s", l.path(), to.folder.name, to.name)
	Must(p.T, owner.Rename(l.node, p.node(to.folder.name), to.name))
	old := p.m.find(to)
	if old == l {
		return
	}
	if old != nil {
		p.m.replace(old)
	}
	p.m.name(l, to)
	if !l.published {
		l.file.accept()
		p.m.pair(l)
		l.acknowledge(powerCut)
		p.requireGone(l)
	}
}

func (p *player) link() {
	l, to := p.pickName(), p.pickPlace()
	if l == nil || p.m.find(to) != nil {
		return
	}
	p.note("link %s to %s/%s", l.path(), to.folder.name, to.name)
	err := owner.Link(ctx, l.node, p.node(to.folder.name), to.name)
	if l.published || l.file.shown != "" {
		Refused(p.T, err, syscall.EPERM)
		return
	}
	Must(p.T, err)
	added := p.m.addLink(l.file, to)
	added.node = p.node(added.path())
	l.byName = l.byName || l.temporary() && !l.held()
	l.file.accept()
	p.m.record(false) // a crash can come before the link has met its marker
	added.acknowledge(powerCut)
	l.file.opens++
	p.released(&modelOpen{link: added})
}

func (p *player) unlink() {
	l := p.pickName()
	if l == nil {
		return
	}
	p.note("unlink %s", l.path())
	Must(p.T, l.node.Remove())
	if l.listed() && l.name == madeUpName && !l.held() && !l.file.stuck && l.file.writers == 0 {
		p.m.replace(l)
	} else if p.m.remove(l); !l.published {
		l.acknowledge(powerCut)
	}
}

func (p *player) changeFolder() {
	m, name, other := p.m, pick(p, folderNames), pick(p, folderNames)
	folder := m.folders[name]
	below := slices.DeleteFunc(slices.Clone(m.links), func(l *modelLink) bool { return l.folder != folder || !l.listed() })
	switch {
	case folder == nil:
		p.note("mkdir %s", name)
		Must(p.T, p.node(".").Mkdir(name, Attr{}))
		m.folders[name] = &modelFolder{name, strings.HasSuffix(name, ".tmp")}
	case slices.ContainsFunc(m.links, func(l *modelLink) bool { return l.folder == folder && l.live() && l.displaced }):
		// Such a file's key may be either path.
	case m.folders[other] == nil:
		p.note("rename %s to %s", name, other)
		p.rename(name, other)
		delete(m.folders, name)
		m.folders[other], *folder = folder, modelFolder{other, strings.HasSuffix(other, ".tmp")}
		for _, l := range below {
			l.since = m.now
			m.pair(l)
			l.acknowledge(powerCut)
		}
		p.requireGone(below...)
	case len(below) > 0:
		Refused(p.T, p.node(name).Remove(), syscall.ENOTEMPTY)
	default:
		p.note("rmdir %s", name)
		Must(p.T, p.node(name).Remove())
		delete(m.folders, name)
	}
}

func (p *player) touch() {
	if l := p.pickName(); l != nil {
		p.note("touch %s", l.path())
		Must(p.T, owner.Touch(l.node, time.Unix(p.rng.Int64N(2e9), 0)))
		p.m.markAgain(l)
	}
}

func (p *player) pass() {
	d := pick(p, []time.Duration{time.Millisecond, time.Second, 2 * time.Second, 5 * time.Second})
	p.note("wait %v", d)
	p.wait(d)
	p.m.now = p.now()
	p.requireGone(p.m.links...)
}

func (p *player) changeSetting() {
	name, value, _ := strings.Cut(pick(p, []string{"quiet 0", "quiet 2s", "quiet 7s", "hold *.up", "hold off", "marker .done", "marker off", "marker off"}), " ")
	p.setting(name, value)
}

func (p *player) setting(name, value string) {
	p.note("set %s to %s", name, value)
	p.configure(name, value)
	rules := p.node(".").rules()
	p.m.quiet, p.m.hold, p.m.marker = rules.Quiet, strings.Join(rules.Hold, ""), rules.Marker
}

func (p *player) maintain() {
	p.note("maintain")
	Must(p.T, p.Drafts.Maintain())
}

// read returns all of an open file, also if it has been published.
func (r *rig) read(h *Handle) string {
	r.T.Helper()
	if sent := h.Message(); sent != nil {
		var batch backend.Batch
		span, err := sent.Locate(ctx, r.Store, &batch)
		Must(r.T, err)
		_, err = r.Store.Read(ctx, span, &batch)
		Must(r.T, err)
		return string(batch.Items[0].StoredBody())
	}
	body := make([]byte, h.File().Stat(0).Size+1)
	n, err := h.ReadAt(ctx, body, 0)
	Must(r.T, err)
	return string(body[:n])
}

package inbox

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
)

// The model is a folder on a disk, from which a consumer takes each file that docs/inbox.md says is published.
// It follows the calls of property_test.go, and says what each file may look like after a crash.

type crashKind int

const (
	kill crashKind = iota
	powerCut
)

type modelFolder struct {
	name string // "." for the inbox
	held bool
}

// A modelFile is the bytes that one or more links name. Every byte that a program writes is other than 0.
type modelFile struct {
	data           string
	links          []*modelLink
	opens, writers int
	rested         bool
	stuck          bool // it is held as unfinished
	doubted        bool // it has been, or a writer has died, since it was last empty or whole
	gaps           bool // it has unwritten zeros from then, or in place of an earlier file's bytes

	// Since its first writer has opened it:
	unwritten []int // the places of the zeros that nobody has yet accepted
	padded    bool  // there have been some
	changed   bool
	closed    bool // after the last change
	died      bool // likewise
	refused   bool
	blank     bool   // it could be mapped, and has only zeros
	follows   bool   // its writers may think that an earlier file's bytes are there
	shown     string // those bytes, while it shows them
	sized     bool   // a writer has set the size to theirs
}

// A modelLink is one name of a file, and so one message to be.
type modelLink struct {
	file                *modelFile
	node                *Node
	folder              *modelFolder
	name                string
	byName, unpaired    bool
	since               time.Time
	displaced, removed  bool
	published           bool
	expires             time.Time
	body                string // once it is published
	history             []snapshot
	acknowledged, toAck [2]int // for each crashKind, the oldest of history that may come back; and that once the call returns
}

// A snapshot is what a crash could leave of a link.
type snapshot struct {
	path, data              string
	absent, listed, message bool // what it may be
	whole                   bool // the data may be a message
	held                    bool // it may be held
}

type model struct {
	now           time.Time
	quiet         time.Duration
	hold, marker  string
	folders       map[string]*modelFolder
	names         map[place]*modelLink // with those that linger
	links         []*modelLink         // all since the last crash
	seen, settled int                  // how many messages have been matched, and how many of those came before the last crash
}

type place struct {
	folder *modelFolder
	name   string
}

func (l *modelLink) path() string { return path.Join(l.folder.name, l.name) }
func (l *modelLink) live() bool   { return !l.published && !l.removed }
func (l *modelLink) listed() bool { return l.live() && !l.displaced }
func (l *modelLink) held() bool {
	return !l.displaced && l.file.shown == "" && (l.byName || l.unpaired || l.folder.held)
}

func (l *modelLink) temporary() bool { return l.name == suffixName || l.name == madeUpName }

func (f *modelFile) live() (links []*modelLink) {
	return slices.DeleteFunc(slices.Clone(f.links), func(l *modelLink) bool { return !l.live() })
}

// acknowledge promises a link as it will be at the end of the present call.
func (l *modelLink) acknowledge(against crashKind) {
	for kind := range against + 1 {
		l.toAck[kind] = len(l.history)
	}
}

func (m *model) find(at place) *modelLink {
	if l := m.names[at]; l != nil && l.published && !m.now.Before(l.expires) {
		delete(m.names, at)
	}
	return m.names[at]
}

func (m *model) rest(l *modelLink) time.Duration {
	switch {
	case l.displaced || l.file.shown != "":
		return 0
	case l.temporary():
		return max(m.quiet, temporaryRest)
	}
	return m.quiet
}

// matches reports whether the topic's pattern holds a link, if the inbox has noticed that yet.
func (m *model) matches(l *modelLink) bool {
	return m.hold != "" && !l.displaced && l.file.shown == "" && l.name == patternName
}

// due reports whether a link has to be published now.
func (m *model) due(l *modelLink) bool {
	closed := l.file.opens == 0 || l.displaced && l.file.writers == 0
	return l.live() && closed && !l.held() && !m.matches(l) && !l.file.stuck && m.now.Sub(l.since) >= m.rest(l)
}

// name gives a link a name that is free.
func (m *model) name(l *modelLink, at place) {
	if m.names[place{l.folder, l.name}] == l {
		delete(m.names, place{l.folder, l.name})
	}
	m.names[at], l.folder, l.name, l.since = l, at.folder, at.name, m.now
	l.byName, l.unpaired = strings.HasSuffix(at.name, ".tmp") || m.matches(l), m.marker != ""
}

func (m *model) addLink(f *modelFile, at place) *modelLink {
	l := &modelLink{file: f, history: []snapshot{{absent: true}}}
	f.links, m.links = append(f.links, l), append(m.links, l)
	m.name(l, at)
	return l
}

func (m *model) unname(l *modelLink) {
	if m.names[place{l.folder, l.name}] == l {
		delete(m.names, place{l.folder, l.name})
	}
}

func (m *model) remove(l *modelLink) {
	m.unname(l)
	l.removed = !l.published
}

// replace frees a name. A held file is lost as on a disk, and any other is still published.
func (m *model) replace(l *modelLink) {
	if l.held() || l.file.stuck && l.file.writers == 0 {
		m.remove(l)
	}
	m.unname(l)
	l.displaced = true
}

// waitingFor returns the file that waits for a marker of that name.
func (m *model) waitingFor(folder *modelFolder, marker string) *modelLink {
	name, ok := strings.CutSuffix(marker, m.marker)
	if l := m.find(place{folder, name}); ok && m.marker != "" && l != nil && l.listed() && l.unpaired && !l.byName {
		return l
	}
	return nil
}

// partners returns a file and its marker that wait for each other, if the link is one of the two.
func (m *model) partners(l *modelLink) []*modelLink {
	name := strings.TrimSuffix(l.name, m.marker) + m.marker
	file, marker := m.waitingFor(l.folder, name), m.find(place{l.folder, name})
	if l.listed() && file != nil && marker != nil && marker.listed() && marker.unpaired {
		return []*modelLink{file, marker}
	}
	return nil
}

func (m *model) pair(l *modelLink) {
	for _, partner := range m.partners(l) {
		partner.unpaired, partner.since = false, m.now
	}
}

// markAgain is a touch of a marker that has been used.
func (m *model) markAgain(l *modelLink) {
	if file := m.waitingFor(l.folder, l.name); file != nil && (l.published || !l.unpaired) {
		file.unpaired, file.since = false, m.now
	}
}

// edit writes at an offset or, if text is "", truncates there.
func (m *model) edit(f *modelFile, off int, text string) {
	if f.died || f.stuck && !f.changed {
		f.doubted, f.gaps = true, len(f.unwritten) > 0
	}
	if f.follows && f.data == "" && off > 0 {
		f.doubted, f.gaps = true, true
	}
	for len(f.data) < off {
		f.unwritten = append(f.unwritten, len(f.data))
		f.data, f.padded = f.data+"\x00", true
	}
	end := off + len(text)
	if text == "" {
		f.data, f.follows, f.rested = f.data[:off], f.follows && off > 0, f.rested && off > 0
	} else {
		f.data, f.blank = f.data[:off]+text+f.data[min(end, len(f.data)):], false
	}
	f.unwritten = slices.DeleteFunc(f.unwritten, func(at int) bool { return at >= off && at < end || at >= len(f.data) })
	f.gaps, f.doubted = f.gaps && len(f.unwritten) > 0, f.doubted && f.data != ""
	f.follows = f.follows && (text == "" || f.gaps)
	f.changed, f.closed, f.died, f.sized, f.shown = true, false, false, false, ""
	for _, l := range f.live() {
		l.since = m.now
	}
}

// whole reports whether every zero in a file was meant by a writer.
func (f *modelFile) whole() bool {
	return len(f.unwritten) == 0 || f.closed && !f.died && !f.blank && !f.gaps
}

// accept is for a call that shows a closed file to be whole.
func (f *modelFile) accept() {
	if f.writers == 0 {
		f.stuck, f.padded, f.doubted, f.gaps, f.unwritten = false, false, false, false, nil
	}
}

// record ends a call. Unless it has returned, it has promised nothing.
func (m *model) record(returned bool) {
	for _, l := range m.links {
		f := l.file
		s := snapshot{path: l.path(), data: f.data, whole: f.whole(), listed: l.listed(), held: l.held() || m.matches(l) || f.stuck || f.padded || f.refused}
		free := !l.held() || m.partners(l) != nil && !l.byName && !l.folder.held // a start pairs them
		s.message = free && (m.rest(l) == 0 || f.opens == 0 && m.now.Sub(l.since) >= m.rest(l))
		s.absent = l.displaced && (f.padded || f.refused)
		switch {
		case l.removed:
			s = snapshot{absent: true}
		case l.published:
			s = snapshot{path: l.history[len(l.history)-1].path, data: l.body, whole: true, message: true}
		}
		if l.history = append(l.history, s); returned {
			l.acknowledged = l.toAck
		}
	}
}

// A survivor is a message or a file that is found after a crash.
type survivor struct {
	path, data    string
	message, held bool
}

func (s survivor) String() string {
	return fmt.Sprintf("{%s %.20q of %d bytes, message: %t, held: %t}", s.path, s.data, len(s.data), s.message, s.held)
}

// ever reports whether a test holds for some state of the link that a crash may bring back.
func (l *modelLink) ever(kind crashKind, test func(snapshot) bool) bool {
	return slices.ContainsFunc(l.history[l.acknowledged[kind]:], test)
}

func (l *modelLink) couldBe(s survivor, kind crashKind) bool {
	return l.ever(kind, func(was snapshot) bool { return was.path == s.path }) &&
		l.ever(kind, func(was snapshot) bool { return was.path != "" && was.data == s.data && (was.whole || s.held) }) &&
		l.ever(kind, func(was snapshot) bool { return s.message && was.message || !s.message && was.listed }) &&
		l.ever(kind, func(was snapshot) bool { return !s.held || was.held })
}

// judge says what is wrong with what a crash has left, if anything.
// Each survivor must be a link of its own, and each link that was acknowledged a survivor of its own.
func (m *model) judge(found []survivor, kind crashKind) string {
	if i := unmatched(len(found), len(m.links), func(s, l int) bool { return m.links[l].couldBe(found[s], kind) }); i >= 0 {
		return fmt.Sprintf("nobody has written %v, or it is there twice; found %v", found[i], found)
	}
	promised := slices.DeleteFunc(slices.Clone(m.links), func(l *modelLink) bool {
		return l.ever(kind, func(was snapshot) bool { return was.absent }) || // an empty file makes no message
			l.ever(kind, func(was snapshot) bool { return was.data == "" }) && l.ever(kind, func(was snapshot) bool { return was.message })
	})
	if i := unmatched(len(promised), len(found), func(l, s int) bool { return promised[l].couldBe(found[s], kind) }); i >= 0 {
		return fmt.Sprintf("%s was acknowledged, and is lost; found %v", promised[i].path(), found)
	}
	return ""
}

// unmatched gives each of some items a partner of its own by augmenting paths. It returns one that has none, or -1.
func unmatched(items, partners int, fits func(item, partner int) bool) int {
	taken := slices.Repeat([]int{-1}, partners)
	var match func(item int, tried []bool) bool
	match = func(item int, tried []bool) bool {
		for p := range partners {
			if !tried[p] && fits(item, p) {
				if tried[p] = true; taken[p] < 0 || match(taken[p], tried) {
					taken[p] = item
					return true
				}
			}
		}
		return false
	}
	for item := range items {
		if !match(item, make([]bool, partners)) {
			return item
		}
	}
	return -1
}

package inbox

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// lingerFor is how long a published name can still be looked up, and maxLingering how many can at once.
	lingerFor    = 5 * time.Second
	maxLingering = 100_000
	// maxRemembered is for how many published names the size is known for longer.
	maxRemembered = 10_000
)

// lingerList has the names of the files that have just been published. It is guarded by names.mu.
// They keep none of their bytes, which are read from their messages.
type lingerList struct {
	now   func() time.Time
	files []*Node // oldest first
	// sizes tell a writer that comes back late, to go on with its file, from one that makes a sparse file.
	sizes *simplelru.LRU[entry, pastFile]
}

// An entry is a name in a folder.
type entry struct {
	folder *Node
	name   string
}

type pastFile struct {
	size int64
	uid  uint32
}

func newLingerList(now func() time.Time) lingerList {
	sizes, _ := simplelru.NewLRU[entry, pastFile](maxRemembered, nil) // it fails only for a size below 1
	return lingerList{now: now, sizes: sizes}
}

// add takes a file out of its folder's listing, as it is published.
func (l *lingerList) add(n *Node) {
	named := n.linked()
	n.unlink()
	n.expires = l.now().Add(lingerFor)
	if named {
		n.link(n.parent, n.name)
		l.files = append(l.files, n)
		l.sizes.Add(entry{n.parent, n.name}, pastFile{n.size, n.attr.UID})
		l.expire()
	}
}

// expire ends the lingering of the names that are too old or too many.
func (l *lingerList) expire() {
	for now := l.now(); len(l.files) > 0; {
		oldest := l.files[0]
		if len(l.files) <= maxLingering && now.Before(oldest.expires) {
			return
		}
		if oldest.unlink(); oldest.opens == 0 {
			oldest.names.kept.Delete(oldest.serial)
		} else if f, ok := oldest.names.kept.Get(oldest.serial); ok { // or a successor would bring the name back
			f.Named = false
			oldest.names.kept.Put(oldest.serial, f)
		}
		l.files[0], l.files = nil, l.files[1:]
	}
}

// lastSize returns that of the last file that was published under a name, or 0 if the user cannot know that.
func (l *lingerList) lastSize(folder *Node, name string, u User) int64 {
	last, _ := l.sizes.Peek(entry{folder, name})
	if last.uid != u.UID && !u.readsIn(folder) {
		return 0
	}
	return last.size
}

// forget is for a name that a program has removed, and so does not mean to go on with.
func (l *lingerList) forget(n *Node) { l.sizes.Remove(entry{n.parent, n.name}) }

// noticeLate is for a file that is renamed after it has been published, as its writer probably meant that one for the key.
func (c *Config) noticeLate(path string) {
	c.Notice(path, "the file had been published under this name before it was renamed, which has changed nothing",
		"to keep such a file until it has its last name, add a pattern to the topic's settings/hold, or set its settings/quiet")
}

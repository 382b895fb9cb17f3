package ownfiles

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/refusal"
)

// maxPath is the longest path below an outbox.
const maxPath = 4095

var (
	ErrNotEmpty = refusal.New(syscall.ENOTEMPTY, "the folder still has files or folders", "see them with ls -A, and move or remove them")
	ErrTaken    = backend.Because(syscall.EEXIST, refusal.New(syscall.EEXIST, "the name is taken", "choose another"))

	errNoItem   = backend.Errorf(backend.ErrNotFound, "the outbox has no such file or folder")
	errIntoSelf = refusal.New(syscall.EINVAL, "a folder cannot be moved into itself", "choose another place")
	errTooMany  = backend.Errorf(backend.ErrLimit, "the limit of %d folders and files of their own in outboxes has been reached", MaxItems)
	errLongName = refusal.New(syscall.ENAMETOOLONG,
		fmt.Sprintf("a name in an outbox may have %d bytes, and a path below it %d", syscall.NAME_MAX, maxPath), "choose a shorter one")
)

// CheckPath refuses a path below an outbox that is too long for a disk.
func CheckPath(p string) error {
	if len(p) > maxPath || len(path.Base(p)) > syscall.NAME_MAX {
		return errLongName
	}
	return nil
}

// The unexported functions here need mu.

func (s *Store) root(r Root) *item {
	if s.roots[r] == nil {
		s.roots[r] = &item{row: row{Root: r, Folder: true}}
	}
	return s.roots[r]
}

// find returns nil if there is nothing at a path. The path "" is the outbox itself.
func (s *Store) find(r Root, p string) *item {
	it := s.roots[r]
	for name := range strings.SplitSeq(p, "/") {
		if it != nil && name != "" {
			it = it.children[name]
		}
	}
	return it
}

func (it *item) link(parent *item) {
	if parent.children == nil {
		parent.children = map[string]*item{}
	}
	it.parent, parent.children[string(it.Name)] = parent, it
}

func (it *item) unlink() {
	if it.parent.children[string(it.Name)] == it {
		delete(it.parent.children, string(it.Name))
	}
}

func (it *item) touch() { it.SetModTime(time.Now()) }

// subtree returns an item and all below it, parents first.
func (it *item) subtree() []*item {
	items := []*item{it}
	for i := 0; i < len(items); i++ {
		items = slices.AppendSeq(items, maps.Values(items[i].children))
	}
	return items
}

func (it *item) path() string {
	if it.parent == nil {
		return ""
	}
	return path.Join(it.parent.path(), string(it.Name))
}

// place gives an item a name, in the journal first. It returns the item that had the name, if any.
func (s *Store) place(it *item, p string) (old *item, err error) {
	dir, name := path.Split(p)
	s.root(it.Root)
	parent := s.find(it.Root, dir)
	if parent == nil || !parent.Folder {
		return nil, errNoItem
	}
	for above := parent; above != nil; above = above.parent {
		if above == it {
			return nil, errIntoSelf
		}
	}
	if old = parent.children[name]; old != nil && (it.parent == nil || old.Folder != it.Folder) {
		return nil, ErrTaken
	} else if old != nil && len(old.children) > 0 {
		return nil, ErrNotEmpty
	}
	r := it.row
	r.Parent, r.Name, r.Order = parent.id, []byte(name), s.order+1
	if err := s.table.Put(key(it.id), r); err != nil {
		return nil, err
	}
	if it.parent != nil {
		it.unlink()
		it.parent.touch()
	}
	s.order, it.row = r.Order, r
	it.link(parent)
	parent.touch()
	return old, nil
}

// remove takes an item's name, and returns the item if that is the end of it.
func (s *Store) remove(it *item) (gone []*item, err error) {
	if it.opens > 0 {
		r := it.row
		r.Removed = true
		err = s.table.Put(key(it.id), r)
	} else {
		gone, err = []*item{it}, s.discard(it)
	}
	if err != nil {
		return nil, err
	}
	it.unlink()
	it.parent.touch()
	it.Removed = true
	return gone, nil
}

func (s *Store) add(r Root, p string, folder bool, attr Attr) (*item, error) {
	if err := CheckPath(p); err != nil {
		return nil, err
	}
	if len(s.items) >= MaxItems {
		return nil, errTooMany
	}
	if err := s.openTable(); err != nil {
		return nil, err
	}
	it := &item{id: rand.Uint64()>>1 | 1<<62, row: row{Root: r, Folder: folder, Attr: attr}, changes: 1} // positive even if signed
	it.touch()
	if _, err := s.place(it, p); err != nil {
		return nil, err
	}
	s.items[it.id] = it
	return it, nil
}

// Find describes what is at a path below an outbox.
func (s *Store) Find(r Root, p string) (info Info, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if it := s.find(r, p); it != nil {
		return it.info(), true
	}
	return Info{}, false
}

// List describes what is in a folder, in no order.
func (s *Store) List(r Root, folder string) (infos []Info) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if it := s.find(r, folder); it != nil {
		for _, child := range it.children {
			infos = append(infos, child.info())
		}
	}
	return infos
}

// Path returns where an item lies below its outbox.
func (s *Store) Path(id uint64) (p string, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if it := s.items[id]; it != nil && !it.Removed {
		return it.path(), true
	}
	return "", false
}

// Touch moves a folder's time, for a change to its listing that is kept elsewhere.
func (s *Store) Touch(r Root, folder string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if it := s.find(r, folder); it != nil {
		it.touch()
	}
}

// Mkdir durably makes a folder.
func (s *Store) Mkdir(r Root, p string, attr Attr) error {
	return s.change(func() ([]*item, error) {
		_, err := s.add(r, p, true, attr)
		return nil, err
	})
}

// Remove durably removes a file or an empty folder.
func (s *Store) Remove(r Root, p string) error {
	return s.change(func() ([]*item, error) {
		switch it := s.find(r, p); {
		case it == nil:
			return nil, errNoItem
		case len(it.children) > 0:
			return nil, ErrNotEmpty
		default:
			return s.remove(it)
		}
	})
}

// Rename durably moves an item, in place of what has that name.
func (s *Store) Rename(r Root, from, to string) error {
	var old *item
	err := s.change(func() (_ []*item, err error) {
		it := s.find(r, from)
		if it == nil {
			return nil, errNoItem
		}
		for _, below := range it.subtree() {
			if err := CheckPath(to + strings.TrimPrefix(below.path(), from)); err != nil {
				return nil, err
			}
		}
		if from != to {
			old, err = s.place(it, to)
		}
		return nil, err
	})
	if old == nil || err != nil {
		return err
	}
	// Only now, or a power cut could leave the name with neither file.
	return s.change(func() ([]*item, error) { return s.remove(old) })
}

// Forget durably removes all that is in the outboxes that match.
func (s *Store) Forget(matches func(Root) bool) error {
	return s.change(func() (all []*item, _ error) {
		for r, root := range s.roots {
			if !matches(r) {
				continue
			}
			for _, it := range slices.Backward(root.subtree()[1:]) {
				gone, err := s.remove(it)
				if err != nil {
					return nil, err
				}
				all = append(all, gone...)
			}
			delete(s.roots, r)
		}
		return all, nil
	})
}

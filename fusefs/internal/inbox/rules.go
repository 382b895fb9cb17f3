package inbox

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/settings"
)

var (
	// heldSuffixes are the endings under which programs keep a file that is not yet whole.
	heldSuffixes = []string{".tmp", ".temp", ".part", ".filepart", ".partial", ".lock", ".lck", "~"}
	// heldPrefixes mark hidden files, and those by which an office suite shows that a document is open.
	heldPrefixes = []string{".", "~$"}
	// litter is what file managers leave in a folder, in any letter case.
	litter = []string{"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}

	// temporarySuffixes usually mean the same as heldSuffixes, but may also end a name that is final.
	temporarySuffixes = []string{
		".writing", ".uploading", "._copying_", ".copying", ".transferring", ".incomplete", ".inprogress", ".in_progress", ".in-progress",
		".crdownload", ".crswap", ".opdownload", ".download", ".downloading", ".!qb", ".!ut",
	}
	// randomName matches what mktemp and Python's tempfile make, and randomFileName what sed -i, zip, perl -i, dos2unix and ln -f do.
	randomName     = regexp.MustCompile(`^tmp(\.[[:alnum:]]{6}|\.[[:alnum:]]{10}|[a-z0-9_]{8})$`)
	randomFileName = regexp.MustCompile(`^(sed|zi|XX|d2utmp|Cu)[[:alnum:]]{6}$`)

	// backups are what editors call the earlier or unsaved version of a file.
	backups = []affix{{"", ".bak"}, {"", ".orig"}, {"", ".old"}, {"", ".rej"}, {"", ".save"}, {"#", "#"}}
	// sidecars are what SQLite and DuckDB keep beside a file while they write it.
	sidecars = []affix{{"", "-journal"}, {"", "-wal"}, {"", "-shm"}, {"", ".wal"}, {"tmp_", ""}}
)

// An affix makes the name of a companion out of that of a file.
type affix struct{ prefix, suffix string }

// companionOf returns the file in a folder out of whose name one of the affixes makes this one, or nil.
func companionOf(folder *Node, name string, affixes []affix) *Node {
	for _, a := range affixes {
		rest, starts := strings.CutPrefix(name, a.prefix)
		if rest, ends := strings.CutSuffix(rest, a.suffix); starts && ends {
			if file := cmp.Or(folder.children[rest], folder.lingering[rest]); file != nil && !file.folder {
				return file
			}
		}
	}
	return nil
}

func isHeldFile(n *Node) bool { return n != nil && !n.folder && n.linked() && n.holds.ByName }

// extendsHeld reports whether a name starts with that of another held file, as many editors call its next version.
func extendsHeld(folder *Node, name string, except *Node) bool {
	for end := 1; end < len(name) && len(folder.children) > 0; end++ {
		if n := folder.children[name[:end]]; n != except && isHeldFile(n) {
			return true
		}
	}
	return false
}

// rules say what a name means in one topic's inboxes.
type rules struct{ *settings.Values }

// markedBy returns the name of the file that a marker stands for.
func (r rules) markedBy(name string) (string, bool) {
	file, ok := strings.CutSuffix(name, r.Marker)
	if !ok || r.Marker == "" || file == "" {
		return name, false
	}
	return file, true
}

// judged returns the name that decides about a node. A marker goes by that of its file.
func (r rules) judged(name string, folder bool) string {
	if !folder {
		name, _ = r.markedBy(name)
	}
	return name
}

// matches reports whether one of the topic's patterns matches a name, after fold has changed each.
func (r rules) matches(name string, fold func(string) string) bool {
	return slices.ContainsFunc(r.Hold, func(glob string) bool {
		ok, _ := path.Match(fold(glob), name) // a bad pattern matches nothing
		return ok
	})
}

func asItIs(s string) string { return s }

func hasAny(name string, has func(s, part string) bool, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return has(name, part) })
}

// holdsOf judges a name that a node is about to get in a folder. For a link, the node is its source. It needs names.mu.
func (r rules) holdsOf(n, parent *Node, name string) draft.Holds {
	name = r.judged(name, n.folder)
	var backedUp, served *Node
	if !n.folder {
		if backedUp, served = companionOf(parent, name, backups), companionOf(parent, name, sidecars); served == n {
			served = nil
		}
	}
	lower := strings.ToLower(name)
	h := draft.Holds{Unpaired: !n.folder && r.Marker != ""}
	switch {
	case hasAny(name, strings.HasSuffix, heldSuffixes), hasAny(name, strings.HasPrefix, heldPrefixes), slices.Contains(litter, lower),
		r.matches(name, asItIs), isHeldFile(backedUp), isHeldFile(served):
		h.ByName = true
	case hasAny(lower, strings.HasSuffix, heldSuffixes), hasAny(lower, strings.HasSuffix, temporarySuffixes),
		r.matches(lower, strings.ToLower), served != nil, !n.folder && extendsHeld(parent, name, n):
		h.Temporary = true
	case randomName.MatchString(name), !n.folder && randomFileName.MatchString(name):
		h.Temporary, h.Random = true, true
	}
	return h
}

// isMaildirTmp reports whether a folder is where a maildir's messages are written before they are linked into new/.
func isMaildirTmp(n *Node) bool {
	if !n.folder || n.name != "tmp" {
		return false
	}
	sibling := n.parent.children["new"]
	return sibling != nil && sibling.folder
}

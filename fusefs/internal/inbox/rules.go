package inbox

import (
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
	// randomName matches what mktemp and Python's tempfile make, and randomFileName what sed -i, zip, perl -i and dos2unix do.
	randomName     = regexp.MustCompile(`^tmp(\.[[:alnum:]]{6}|\.[[:alnum:]]{10}|[a-z0-9_]{8})$`)
	randomFileName = regexp.MustCompile(`^(sed|zi|XX|d2utmp)[[:alnum:]]{6}$`)
	// wordsAndNumbers matches a name that a person is likelier to have chosen, such as zip90210 or tmp_2024_01.
	wordsAndNumbers = regexp.MustCompile(`^[A-Z]*([A-Z]?[a-z]{2,}|[0-9_.])+$`)

	// backups are what editors call the earlier or unsaved version of a file.
	backups = []affix{{"", ".bak"}, {"", ".orig"}, {"", ".old"}, {"", ".rej"}, {"", ".save"}, {"#", "#"}}
	// sidecars are what SQLite and DuckDB keep beside a file while they write it.
	sidecars = []affix{{"", "-journal"}, {"", "-wal"}, {"", "-shm"}, {"", ".wal"}, {"tmp_", ""}}
)

// An affix makes the name of a companion out of that of a file.
type affix struct{ prefix, suffix string }

// companionOf returns the unpublished file in a folder out of whose name one of the affixes makes this one, or nil.
func companionOf(folder *Node, name string, affixes []affix) *Node {
	for _, a := range affixes {
		rest, starts := strings.CutPrefix(name, a.prefix)
		if rest, ends := strings.CutSuffix(rest, a.suffix); starts && ends {
			if file := folder.children[rest]; file != nil && !file.folder {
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

// isRandom reports whether a program has made a name up. private means that it is being made as by mkstemp or mkdtemp.
func isRandom(name string, folder, private bool) bool {
	shaped := randomName.MatchString(name) || !folder && randomFileName.MatchString(name)
	return shaped && (private || !wordsAndNumbers.MatchString(name))
}

// isPrivate reports whether only its owner may use what has those attributes.
func isPrivate(a Attr) bool { return a.Mode&0o077 == 0 }

// replacesLingering reports whether a name is what DuckDB writes, and then renames, when it finds a published name in use.
func replacesLingering(folder *Node, name string) bool {
	rest, ok := strings.CutPrefix(name, "tmp_")
	return ok && folder.lingering[rest] != nil
}

// holdsOf judges a name that a node is about to get in a folder. For a link, the node is its source. See isRandom for private. It needs names.mu.
func (r rules) holdsOf(n, parent *Node, name string, private bool) draft.Holds {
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
	case isRandom(name, n.folder, private), !n.folder && replacesLingering(parent, name):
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

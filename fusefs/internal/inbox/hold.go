package inbox

import "mqfs/fusefs/internal/settings"

// State says why a file stays in its inbox. It is "" for a folder, and for a file that waits only for its close.
type State string

const (
	Held    State = "held"
	Resting State = "resting"
)

// The methods here need names.mu.

// rules returns those that are in force where a node lies.
func (n *Node) rules() rules {
	id := n.root().inbox
	return rules{n.config.Settings.Values(settings.Scope{Topic: id.Queue.Topic, Epoch: id.Epoch})}
}

// held reports whether a name or a marker holds the node.
func (n *Node) held() bool {
	switch {
	case n.sent != nil:
		return false
	case n.holds.Unpaired:
		return true
	}
	for ; n != nil && !n.displaced; n = n.parent {
		if n.holds.ByName {
			return true
		}
	}
	return false
}

// temporary reports whether a node's name, or that of a folder above it, looks temporary, and whether all such names are random.
func (n *Node) temporary() (temporary, random bool) {
	for random = true; n.parent != nil; n = n.parent {
		if n.holds.Temporary || isMaildirTmp(n) {
			temporary, random = true, random && n.holds.Random
		}
	}
	return temporary, temporary && random
}

func (n *Node) state() State {
	switch {
	case n.folder || !n.linked():
		return ""
	case n.held() || n.holds.Unfinished:
		return Held
	case n.stays:
		return Resting
	}
	return ""
}

// review decides whether an unpublished file stays, by the settings that are in force now. It also needs inode.mu.
func (n *Node) review() {
	holds, stays := n.holds, false
	n.holds.Unfinished = n.inode.progress.unfinished(n.inode.writers > 0)
	if n.linked() && n.sent == nil { // until it is written to, a published name goes back to lingering
		rules := n.rules()
		n.holdMatching(rules)
		temporary, _ := n.temporary()
		rest := rules.rest(temporary)
		stays = n.state() == Held || rest > 0 && (n.inode.opens > 0 || n.config.Now().Sub(n.rest.since) < rest)
	}
	if holds != n.holds || stays != n.stays {
		n.stays = stays
		n.version++
	}
}

// holdMatching applies the patterns that have been added since a file, or a folder above it, got its name.
func (n *Node) holdMatching(r rules) {
	for ; len(r.Hold) > 0 && n.parent != nil; n = n.parent {
		if !n.holds.ByName && r.matches(r.judged(n.name, n.folder), asItIs) {
			if n.holds.ByName = true; n.folder {
				_ = n.saveFolder(n.parent, n.name, n.holds) // without the row, a restart finds the same by the pattern
			}
		}
	}
}

// markerPair returns a file and its marker, if the node is one of the two and they wait for each other.
func (n *Node) markerPair() (file, marker *Node) {
	if !n.holds.Unpaired || !n.linked() {
		return nil, nil
	}
	rules := n.rules()
	name, _ := rules.markedBy(n.name)
	file, marker = awaitingMarker(n.parent, name, rules), n.parent.children[name+rules.Marker]
	if file == nil || marker == nil || !marker.holds.Unpaired {
		return nil, nil
	}
	return file, marker
}

// awaitingMarker returns the file of that name in a folder, if a marker would release it.
func awaitingMarker(folder *Node, name string, r rules) *Node {
	file := folder.children[name]
	if _, isMarker := r.markedBy(name); r.Marker == "" || isMarker || file == nil || !file.holds.Unpaired || file.holds.ByName {
		return nil
	}
	return file
}

// releasePair ends the wait of the node's markerPair, if it has one. It returns the nodes to update, the node among them.
func (n *Node) releasePair() []*Node {
	file, marker := n.markerPair()
	if file == nil {
		return []*Node{n}
	}
	file.marker = marker.serial
	return unpair(file, marker)
}

// markAgain lets a marker that has been used up, and still has its name, release a later file. It returns the nodes to update.
func (n *Node) markAgain(u User) ([]*Node, error) {
	if n.folder || !n.lingers() && (!n.linked() || n.holds.Unpaired) {
		return nil, nil
	}
	rules := n.rules()
	name, isMarker := rules.markedBy(n.name)
	file := awaitingMarker(n.parent, name, rules)
	if !isMarker || file == nil {
		return nil, nil
	}
	if err := u.mayAlter(file); err != nil {
		return nil, err
	}
	return unpair(file), nil
}

// awaitNextFile is for an empty marker that rests, used up, and has been made again before its next file.
// It returns the nodes to update before the marker.
func (n *Node) awaitNextFile() []*Node {
	name, isMarker := n.rules().markedBy(n.name)
	if !isMarker || !n.linked() || n.held() || n.size > 0 {
		return nil
	}
	n.holds.Unpaired = true
	n.version++
	file := n.parent.find(name)
	if file == nil || file.marker != n.serial {
		return nil
	}
	file.marker = 0 // or a restart would take the marker for used up
	file.version++
	return []*Node{file}
}

// unpair ends the wait of a file, or of a file and its marker, which then rest side by side.
func unpair(nodes ...*Node) []*Node {
	for _, n := range nodes {
		n.holds.Unpaired = false
		n.version++
		n.names.resting.restart(n)
	}
	return nodes
}

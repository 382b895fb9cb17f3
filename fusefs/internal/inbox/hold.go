package inbox

import (
	"path"
	"slices"
	"strings"

	"mqfs/fusefs/internal/draft"
)

// defaultHolds are the names under which programs keep a file that is not yet whole.
var defaultHolds = []string{".*", "*.tmp", "*.temp", "*.part", "*.filepart", "*.partial", "*.lock", "*.lck", "*~"}

// isHeld reports whether a file of that name waits to be renamed.
func (c *Config) isHeld(name string) bool {
	matches := func(glob string) bool {
		ok, _ := path.Match(glob, name) // a bad pattern matches nothing
		return ok
	}
	return slices.ContainsFunc(defaultHolds, matches) || slices.ContainsFunc(c.Hold, matches)
}

// markedBy returns the name of the file that a marker stands for.
func (c *Config) markedBy(name string) (string, bool) {
	file, ok := strings.CutSuffix(name, c.Marker)
	if !ok || c.Marker == "" || file == "" {
		return name, false
	}
	return file, true
}

func (c *Config) holdsOf(name string, folder bool) draft.Holds {
	if folder {
		return draft.Holds{ByName: c.isHeld(name)}
	}
	file, _ := c.markedBy(name)
	return draft.Holds{ByName: c.isHeld(file), Unpaired: c.Marker != ""}
}

// The methods below need names.mu.

func (n *Node) heldByName() bool {
	for ; n != nil && !n.displaced; n = n.parent {
		if n.holds.ByName {
			return true
		}
	}
	return false
}

func (n *Node) held() bool { return n.holds.Unpaired || n.heldByName() }

// markerPair returns a file and its marker, if the node is one of the two and they wait for each other.
func (n *Node) markerPair() (file, marker *Node) {
	c := n.config
	if c.Marker == "" || !n.holds.Unpaired || !n.linked() {
		return nil, nil
	}
	name, _ := c.markedBy(n.name)
	if _, twice := c.markedBy(name); twice {
		return nil, nil
	}
	file, marker = n.parent.children[name], n.parent.children[name+c.Marker]
	if file == nil || marker == nil || !file.holds.Unpaired || !marker.holds.Unpaired || file.holds.ByName {
		return nil, nil
	}
	return file, marker
}

// releasePair ends the wait of the node's markerPair, if it has one. It returns the nodes to update, the node among them.
func (n *Node) releasePair() []*Node {
	file, marker := n.markerPair()
	if file == nil {
		return []*Node{n}
	}
	file.holds.Unpaired, marker.holds.Unpaired, file.marker = false, false, marker.serial
	file.version++
	marker.version++
	return []*Node{file, marker}
}

package tree

import (
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/settings"
)

const maxAliases = 20_000

// aliases lets a message that has been moved into dead/ be found under the name that it was given, though it is listed under its dead letter's.
type aliases struct {
	letters *lru.Cache[aliasKey, group.Ref]
}

type aliasKey struct {
	settings.Scope
	name string
}

func newAliases() aliases {
	letters, _ := lru.New[aliasKey, group.Ref](maxAliases) // which fails only for a size below 1
	return aliases{letters}
}

// add keeps only a name that starts with the message's own. A program that uses
// one name for all its jobs would take the last one's letter for a file that is in the way.
func (a aliases) add(dir *Node, name string, message, letter group.Ref) {
	if letter.IsLetter() && strings.HasPrefix(name, PendingName(message, "")) {
		a.letters.Add(aliasKey{dir.settingsScope(), name}, letter)
	}
}

// find returns the dead letter that a node's name stands for, whatever has become of that.
func (a aliases) find(n *Node) (letter group.Ref, ok bool) {
	return a.letters.Peek(aliasKey{n.settingsScope(), n.Name})
}

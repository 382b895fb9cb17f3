package tree

import (
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/settings"
)

const (
	maxAliases = 20_000
	// briefAlias is how long an alias lasts that another message may want next.
	briefAlias = 5 * time.Second
)

// aliases lets a message that has been moved into dead/ be found under the name that it was given, though it is listed under
// its dead letter's. Without that, mv of several files fails: it looks at each after moving it.
type aliases struct{ letters *lru.Cache[aliasKey, alias] }

type aliasKey struct {
	settings.Scope
	name string
}

type alias struct {
	letter group.Ref
	until  time.Time // zero if it lasts
}

func newAliases() aliases {
	letters, _ := lru.New[aliasKey, alias](maxAliases) // which fails only for a size below 1
	return aliases{letters}
}

// add keeps a name that starts with the message's own. Any other is only for mv, as a program that
// uses one name for all its jobs could take the last one's letter for a file that is in the way.
func (a aliases) add(who Caller, dir *Node, name string, message, letter group.Ref) {
	key := aliasKey{dir.settingsScope(), name}
	switch {
	case !letter.IsLetter():
	case strings.HasPrefix(name, PendingName(message, "")):
		a.letters.Add(key, alias{letter: letter})
	case programOf(who) == "mv":
		a.letters.Add(key, alias{letter, time.Now().Add(briefAlias)})
	}
}

// find returns the dead letter that a node's name stands for, whatever has become of that.
func (a aliases) find(n *Node) (letter group.Ref, ok bool) {
	found, ok := a.letters.Peek(aliasKey{n.settingsScope(), n.Name})
	return found.letter, ok && (found.until.IsZero() || n.Kind == kindDeadFile && time.Now().Before(found.until))
}

package tree

import (
	"context"
	"errors"
	"slices"

	"mqfs/backend"
	"mqfs/fusefs/internal/lines"
	"mqfs/fusefs/internal/view"
)

const (
	// listedIndexEntries is how far back a listing of keys/ looks.
	listedIndexEntries = 10_000
	// tagBudget bounds the search for a tag at lookup, which comes before every write to it.
	tagBudget = 2048
)

// labels is the area of keys/ and tags/. A label is a key or a tag, and its file holds the messages that have it.
type labels struct {
	backend backend.Reader
	lines   *lines.Config
}

func (a labels) rows() table {
	const (
		hintAnyKey = "to add a message with this key, write to topics/<topic>/keys/<key>"
		hintLabel  = "write lines to a file of any name here"
	)
	// Writing to a missing name is how a label comes to exist.
	create := func(ctx context.Context, call Call, _, n *Node) (File, error) { return n.open(ctx, call) }
	return table{
		"keys":       {mode: modeDir, cache: cacheFixed, hint: hintAnyKey, each: "key", lookup: a.lookupKey, list: a.listKeys},
		"key":        {mode: modeFile, exclusive: true, hint: hintAnyKey, selects: a.selectKey},
		"topic/keys": {mode: modeDir, cache: cacheFixed, hint: hintLabel, each: "topic/key", lookup: a.lookupKey, create: create, remove: ignore},
		"topic/key":  {mode: modeFile, exclusive: true, hint: hintWrite, exists: a.keyExists, selects: a.selectKey, write: writeLines(a.lines)},
		"topic/tags": {mode: modeDir, cache: cacheFixed, hint: hintLabel, each: "topic/tag", lookup: a.lookupTag, create: create, remove: ignore},
		"topic/tag":  {mode: modeFile, exclusive: true, hint: hintWrite, exists: a.tagExists, selects: a.selectTag, write: writeLines(a.lines)},
	}
}

// notFoundUnless turns the result of a search into that of a lookup.
func notFoundUnless(found bool, err error) error {
	if err == nil && !found {
		return backend.ErrNotFound
	}
	return err
}

// deferFailure lets a lookup succeed though its search failed, if the caller may mean to write.
// A writer needs no answer, and a reader gets it at open.
func deferFailure(n *Node, err error) error {
	if err == nil || errors.Is(err, backend.ErrNotFound) || n.row.write == nil {
		return err
	}
	n.Unverified = true
	return nil
}

func (a labels) lookupKey(ctx context.Context, _, n *Node) error {
	return deferFailure(n, a.keyExists(ctx, n))
}

func (a labels) keyExists(ctx context.Context, n *Node) error {
	return notFoundUnless(view.HasKey(ctx, n.screen(a.backend), n.Queue.Topic, n.Name))
}

func (a labels) selectKey(n *Node) (view.Selection, view.Rendering, error) {
	return view.Key(n.screen(a.backend), n.Queue.Topic, n.Name), n.rendering(view.Lines), nil
}

func (a labels) listKeys(ctx context.Context, dir *Node) ([]Child, error) {
	recentKeys := dir.screen(a.backend).Capabilities().RecentKeys
	if recentKeys == nil {
		return nil, nil
	}
	keys, err := recentKeys(ctx, listedIndexEntries)
	if errors.Is(err, backend.ErrNoIndex) {
		return nil, nil // a walk of the whole tree should not fail here
	}
	var names []string
	for _, stored := range keys {
		if name, ok := view.KeyName(stored); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return dir.children(slices.Compact(names)), err
}

func (a labels) lookupTag(ctx context.Context, _, n *Node) error {
	found, sure, err := view.HasTag(ctx, n.screen(a.backend), n.Queue.Topic, n.Name, tagBudget)
	n.Unverified = !found && !sure
	return deferFailure(n, notFoundUnless(found || !sure, err))
}

func (a labels) tagExists(ctx context.Context, n *Node) error {
	found, _, err := view.HasTag(ctx, n.screen(a.backend), n.Queue.Topic, n.Name, 0)
	return notFoundUnless(found, err)
}

func (a labels) selectTag(n *Node) (view.Selection, view.Rendering, error) {
	return view.Tag(n.screen(a.backend), n.Queue.Topic, n.Name), n.rendering(view.Lines), nil
}

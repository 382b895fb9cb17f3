package memfs

import (
	"maps"
	"math/rand/v2"
)

// directory is its names as readers see them, as the disk holds them, and the changes between.
type directory struct {
	entries, durable map[string]*node
	pending          []relink
}

func newDirectory() *directory {
	return &directory{entries: map[string]*node{}, durable: map[string]*node{}}
}

// relink moves a node between names. A creation has no from, and a removal no to.
type relink struct {
	from, to       string
	node, replaced *node
}

// apply makes the change, unless it depends on an earlier one that entries lacks.
func (r relink) apply(entries map[string]*node) {
	if taken := entries[r.to]; r.from != "" && entries[r.from] != r.node || taken != nil && taken != r.replaced {
		return
	}
	delete(entries, r.from)
	if r.to != "" {
		entries[r.to] = r.node
	}
}

func (d *directory) sync() {
	for _, r := range d.pending {
		r.apply(d.durable)
	}
	d.pending = nil
}

func (d *directory) afterCrash(rng *rand.Rand) map[string]*node {
	entries := maps.Clone(d.durable)
	for _, r := range d.pending {
		if rng != nil && rng.IntN(3) > 0 {
			r.apply(entries)
		}
	}
	return entries
}

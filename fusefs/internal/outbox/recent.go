package outbox

import (
	lru "github.com/hashicorp/golang-lru/v2"

	"mqfs/fusefs/internal/handover"
)

// maxRecent is how many rows a recent table has.
const maxRecent = 20_000

// recent is a table that drops its oldest rows, and that a successor inherits. It is safe for concurrent use.
type recent[K comparable, V any] struct {
	*lru.Cache[K, V]
	kept *handover.Table[K, V]
}

func newRecent[K comparable, V any](kept *handover.Table[K, V]) *recent[K, V] {
	cache, _ := lru.NewWithEvict(maxRecent, func(key K, _ V) { kept.Delete(key) }) // it fails only for a size below 1
	for key, value := range kept.All() {
		cache.Add(key, value)
	}
	return &recent[K, V]{cache, kept}
}

func (r *recent[K, V]) put(key K, value V) {
	r.kept.Put(key, value)
	r.Add(key, value)
}

func (r *recent[K, V]) removeIf(matches func(K) bool) {
	for _, key := range r.Keys() {
		if matches(key) {
			r.Remove(key)
		}
	}
}

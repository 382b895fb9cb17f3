package unique

import (
	"math/bits"
	"slices"

	"mqfs/fusefs/internal/runs"
)

// A table maps digests to numbers. Digests are random, so their first bits can choose their slots, and the slots stay sorted.
// That spares hashing them again and sorting them for a run, which with a map took as long as storing their messages.
type table struct {
	slots []runs.Entry // the zero key marks an empty one; there are more than homes if the last have overflowed
	homes uint64
	count int
}

// reserve makes room for n entries in all.
func (t *table) reserve(n int) {
	if uint64(3*n) <= 2*t.homes {
		return
	}
	old := t.slots
	*t = table{homes: max(uint64(2*n), 16)}
	t.slots = make([]runs.Entry, t.homes, t.homes+64)
	for _, e := range old {
		if e.Key != (runs.Key{}) {
			t.put(e.Key, e.Value)
		}
	}
}

// scale maps digests to the numbers below n, in their order.
func scale(k runs.Key, n uint64) int {
	i, _ := bits.Mul64(uint64(k.High)^1<<63, n)
	return int(i)
}

// find returns the slot that has a key, or should have it.
func (t *table) find(k runs.Key) (i int, found bool) {
	for i = scale(k, t.homes); i < len(t.slots) && t.slots[i].Key != (runs.Key{}); i++ {
		if order := t.slots[i].Compare(k); order >= 0 {
			return i, order == 0
		}
	}
	return i, false
}

func (t *table) get(k runs.Key) (int64, bool) {
	if i, found := t.find(k); found {
		return t.slots[i].Value, true
	}
	return 0, false
}

func (t *table) put(k runs.Key, value int64) {
	t.reserve(t.count + 1)
	i, found := t.find(k)
	if found {
		t.slots[i].Value = value
		return
	}
	t.count++
	for e := (runs.Entry{Key: k, Value: value}); e.Key != (runs.Key{}); i++ { // the larger ones move up to the next empty slot
		if i == len(t.slots) {
			t.slots = append(t.slots, runs.Entry{})
		}
		e, t.slots[i] = t.slots[i], e
	}
}

// add puts sorted entries. It makes room first, or they would crowd the low slots.
func (t *table) add(entries []runs.Entry) {
	t.reserve(t.count + len(entries))
	for _, e := range entries {
		t.put(e.Key, e.Value)
	}
}

// sorted returns a copy of the entries.
func (t *table) sorted() []runs.Entry {
	entries := slices.Grow([]runs.Entry(nil), t.count)
	for _, e := range t.slots {
		if e.Key != (runs.Key{}) {
			entries = append(entries, e)
		}
	}
	return entries
}

// empty keeps the memory.
func (t *table) empty() {
	clear(t.slots)
	t.count = 0
}

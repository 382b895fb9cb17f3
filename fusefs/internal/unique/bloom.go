package unique

import (
	"sync/atomic"

	"mqfs/fusefs/internal/runs"
)

const (
	// keysPerWord gives about one false hit in 200.
	keysPerWord = 4
	// maxWords bounds all filters together to 16 MiB. Past that they get coarser, and more lookups read the disk.
	maxWords = 2 << 20
)

// A filtered run has a Bloom filter in memory, which spares most lookups of a new key from reading it.
type filtered struct {
	*runs.Run
	words []uint64
}

// wordBudget counts the words of all filters.
type wordBudget struct{ used atomic.Int64 }

func (b *wordBudget) filter(r *runs.Run) (filtered, error) {
	f := filtered{r, make([]uint64, max(min(r.Entries/keysPerWord, (maxWords-b.used.Load())/2), 1))}
	all := runs.Cursors{r.From(0)}
	for e := range all.Merged() {
		word, mask := f.place(e.Key)
		*word |= mask
	}
	if err := all.Err(); err != nil {
		return filtered{}, err
	}
	b.used.Add(int64(len(f.words)))
	return f, nil
}

// filterAll closes the runs if it fails.
func (b *wordBudget) filterAll(all []*runs.Run) (done []filtered, _ error) {
	for i, r := range all {
		f, err := b.filter(r)
		if err != nil {
			b.close(done)
			runs.Close(all[i:])
			return nil, err
		}
		done = append(done, f)
	}
	return done, nil
}

func (b *wordBudget) close(all []filtered) {
	for _, f := range all {
		b.used.Add(-int64(len(f.words)))
		runs.Close([]*runs.Run{f.Run})
	}
}

// place keeps a key's bits in one word, so that a lookup misses the processor's cache once at most.
func (f filtered) place(k runs.Key) (word *uint64, mask uint64) {
	for i := range 5 {
		mask |= 1 << (uint64(k.Low) >> (6 * i) & 63)
	}
	return &f.words[scale(k, uint64(len(f.words)))], mask
}

func (f filtered) find(k runs.Key) (value int64, found bool, _ error) {
	if word, mask := f.place(k); *word&mask != mask {
		return 0, false, nil
	}
	return f.Find(k)
}

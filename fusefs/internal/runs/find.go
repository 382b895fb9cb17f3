package runs

import (
	"math"
	"sort"
	"sync"
)

var blocks = sync.Pool{New: func() any { return new(block) }}

// Find returns a key's value. It guesses the key's place, which takes two or three reads if the keys are hashes.
func (r *Run) Find(key Key) (value int64, found bool, _ error) {
	b := blocks.Get().(*block)
	defer blocks.Put(b)
	low, high := int64(0), r.blocks() // the blocks that may have it
	least, most := float64(math.MinInt64), float64(math.MaxInt64)
	for reads := 0; low < high; reads++ {
		share := (float64(key.High) - least) / (most - least + 1)
		if reads > 4 { // the guesses are bad
			share = 0.5
		}
		number := min(low+int64(share*float64(high-low)), high-1)
		n, err := r.read(number, b)
		if err != nil {
			return 0, false, err
		}
		switch first, last := b.at(0), b.at(n-1); {
		case key.Compare(first.Key) < 0:
			high, most = number, float64(first.High)
		case key.Compare(last.Key) > 0:
			low, least = number+1, float64(last.High)
		default:
			e := b.at(sort.Search(n, func(i int) bool { return b.at(i).Compare(key) >= 0 }))
			return e.Value, e.Key == key, nil
		}
	}
	return 0, false, nil
}

package unique

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"mqfs/fusefs/internal/runs"
)

func TestATableAgreesWithAMapAndStaysSorted(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var got table
	for _, keys := range []int{1, 10, 3000, 40} {
		got.empty()
		want := map[runs.Key]int64{}
		for n := range int64(3 * keys) {
			k := digestOf([]byte(strconv.Itoa(rng.IntN(keys))))
			if value, _ := got.get(k); value != want[k] {
				t.Fatalf("%v gives %d, not %d", k, value, want[k])
			}
			want[k] = n + 1
			got.put(k, n+1)
		}
		if entries := got.sorted(); len(entries) != len(want) || got.count != len(want) || !slices.IsSortedFunc(entries, runs.ByKey) {
			t.Errorf("%d keys give %v", len(want), entries)
		}
	}
}
